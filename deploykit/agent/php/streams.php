<?php

namespace Deploykit\Agent;

/** What a non-blocking stream has yet to take. In pieces, so that no write copies all the rest. */
final class Outbox
{
    private \SplQueue $pieces;

    public function __construct(string $bytes = '')
    {
        $this->pieces = new \SplQueue;
        $this->add($bytes);
    }

    public function add(string $bytes): void
    {
        foreach ($bytes === '' ? [] : str_split($bytes, 1 << 16) as $piece) {
            $this->pieces->push($piece);
        }
    }

    public function isEmpty(): bool
    {
        return $this->pieces->isEmpty();
    }

    /** @param resource $stream If it is broken, what it cannot take is dropped. */
    public function flush($stream): void
    {
        while (! $this->isEmpty()) {
            $piece = $this->pieces->shift();
            $sent = @fwrite($stream, $piece);
            if ($sent !== false && $sent < strlen($piece)) {
                $this->pieces->unshift(substr($piece, $sent));

                return;
            }
        }
    }
}

/** @param resource $stream A non-blocking one. Gives what it has ready, up to a megabyte. */
function read_ready($stream): string
{
    $bytes = '';
    while (strlen($bytes) < 1 << 20 && ($more = (string) @fread($stream, 1 << 16)) !== '') {
        $bytes .= $more;
    }

    return $bytes;
}

/** @param mixed $value */
function encode($value): string
{
    return json_encode($value, JSON_INVALID_UTF8_SUBSTITUTE | JSON_UNESCAPED_SLASHES | JSON_PRESERVE_ZERO_FRACTION);
}
