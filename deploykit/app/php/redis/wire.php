<?php

// Carrying the deployer's bytes to a Redis server that only this host can reach.

namespace Deploykit\Probe;

/** @return resource */
function open_wire(string $address, array $tls, float $seconds)
{
    $context = stream_context_create(['ssl' => $tls, 'socket' => ['tcp_nodelay' => true]]);
    $wire = stream_socket_client($address, $code, $why, $seconds / 2, STREAM_CLIENT_CONNECT, $context);
    if (! $wire) {
        wire_failed(null, $why);
    }
    stream_set_timeout($wire, (int) ceil($seconds));

    return $wire;
}

function count_commands(string $bytes): int
{
    $stream = fopen('php://memory', 'r+');
    fwrite($stream, $bytes);
    rewind($stream);
    for ($count = 0; ftell($stream) < strlen($bytes); $count++) {
        read_value($stream);
    }

    return $count;
}

/**
 * The bytes of the next command or reply on a stream.
 *
 * @param resource $wire
 */
function read_value($wire): string
{
    for ([$bytes, $due] = ['', 1]; $due > 0; $due--) {
        $bytes .= $line = (string) fgets($wire);
        if (substr($line, -2) !== "\r\n") {
            wire_failed($wire);
        }
        $size = (int) substr($line, 1);
        if ($line[0] === '*') {
            $due += max($size, 0);
        } elseif ($line[0] === '$' && $size >= 0) {
            $bytes .= $body = (string) stream_get_contents($wire, $size + 2);
            if (strlen($body) !== $size + 2) {
                wire_failed($wire);
            }
        }
    }

    return $bytes;
}

/** @param resource|null $wire */
function wire_failed($wire, string $why = 'the connection was closed'): void
{
    throw new \RuntimeException($wire && stream_get_meta_data($wire)['timed_out'] ? 'timed out' : $why);
}
