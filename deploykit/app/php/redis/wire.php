<?php

// Carrying the deployer's bytes to a Redis server: one that only this host can reach, or whose
// jobs are to be sifted here.

namespace Deploykit\Probe;

const FEWEST_SIFTED = 17; // in a reply, only an array of jobs has so many strings

/** @return resource */
function open_wire(string $address, array $tls, float $seconds)
{
    $context = stream_context_create(['ssl' => $tls, 'socket' => ['tcp_nodelay' => true]]);
    $wire = stream_socket_client($address, $code, $why, $seconds / 2, STREAM_CLIENT_CONNECT, $context);
    if (! $wire) {
        wire_failed(null, $why);
    }
    stream_set_timeout($wire, (int) ceil($seconds));
    stream_set_chunk_size($wire, 1 << 17);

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
function read_value($wire, ?Sieve $sieve = null, ?string $line = null): string
{
    $line ??= read_line($wire);
    $size = (int) substr($line, 1);
    if ($line[0] === '$' && $size >= 0) {
        return $line.read_string($wire, $size);
    }
    if ($line[0] !== '*' || $size < 1) {
        return $line;
    }
    $next = read_line($wire);
    if ($sieve && $size >= FEWEST_SIFTED && $next[0] === '$' && $next[1] !== '-') {
        return read_sifted($wire, $sieve, $size, $next);
    }
    for ($line .= read_value($wire, $sieve, $next); $size > 1; $size--) {
        $line .= read_value($wire, $sieve);
    }

    return $line;
}

/**
 * An array of jobs becomes one of: null; each job's number, or zero; and the jobs that have a zero.
 * The last always has, since a reader keeps its place by that one.
 *
 * @param resource $wire
 */
function read_sifted($wire, Sieve $sieve, int $count, string $line): string
{
    [$numbers, $shown] = ['', []];
    foreach (read_strings($wire, $count, $line) as $jobs) {
        $sound = array_filter($sieve->numbers(($count -= count($jobs)) ? $jobs : array_slice($jobs, 0, -1)));
        $numbers .= pack('P*', ...array_replace(array_fill(0, count($jobs), 0), $sound));
        foreach (array_diff_key($jobs, $sound) as $job) {
            $shown[] = '$'.(strlen($job) - 2)."\r\n$job";
        }
    }

    return sprintf("*%d\r\n$-1\r\n$%d\r\n", count($shown) + 2, strlen($numbers))."$numbers\r\n".implode($shown);
}

/**
 * In lists that fit in the processor's cache. Each ends in a line break, which JSON allows.
 *
 * @param resource $wire
 */
function read_strings($wire, int $count, string $line): \Generator
{
    for ($strings = []; $count--; $line = $count ? \fgets($wire) : '') {
        $size = ($line[-1] ?? '') === "\n" ? (int) \substr($line, 1) : wire_failed($wire);
        $bytes = (string) \fread($wire, $size + 2);
        $strings[] = \strlen($bytes) < $size + 2 ? read_string($wire, $size, $bytes) : $bytes;
        if ($count % 50 === 0) {
            yield $strings;
            $strings = [];
        }
    }
}

/** @param resource $wire */
function read_line($wire): string
{
    $line = (string) fgets($wire);
    if (substr($line, -2) !== "\r\n") {
        wire_failed($wire);
    }

    return $line;
}

/** @param resource $wire */
function read_string($wire, int $size, string $bytes = ''): string
{
    $bytes .= stream_get_contents($wire, $size + 2 - strlen($bytes));
    if (strlen($bytes) < $size + 2) {
        wire_failed($wire);
    }

    return $bytes;
}

/** @param resource|null $wire */
function wire_failed($wire, string $why = 'the connection was closed'): void
{
    throw new \RuntimeException($wire && stream_get_meta_data($wire)['timed_out'] ? 'timed out' : $why);
}
