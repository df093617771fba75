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
        array_map([$this->pieces, 'push'], $bytes === '' ? [] : str_split($bytes, 1 << 16));
    }

    public function isEmpty(): bool
    {
        return $this->pieces->isEmpty();
    }

    /** What a broken stream cannot take is dropped. */
    public function flush($stream): void
    {
        while (! $this->isEmpty()) {
            $sent = @fwrite($stream, $piece = $this->pieces->shift());
            if ($sent !== false && $sent < strlen($piece)) {
                $this->pieces->unshift(substr($piece, $sent));

                return;
            }
        }
    }
}
