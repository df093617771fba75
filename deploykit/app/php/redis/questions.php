<?php

// Searching Redis, and trying out, without changing anything, what a deploy will ask of it.

namespace Deploykit\Probe;

function reach_queue(string $connection): void
{
    $size = fn () => app('queue')->connection($connection)->size('{deploykit}'); // a cluster needs the hash tag
    with_redis(queue_connection($connection), $size);
}

/** The keys that match in any database of a connection's servers (or the cache's), whatever their prefix. */
function find_keys(?string $connection, string $pattern): array
{
    $name = ($connection ? queue_connection($connection) : cache_connection()) ?? 'default';
    [$server, $found] = [redis_server($name), []];
    foreach (redis_nodes(app('redis')->resolve($name)) as $node) {
        foreach ($server['cluster'] ? [0] : databases($node) as $database) {
            // A database that this user cannot select is one that its workers cannot use.
            $select = fn () => $node('SELECT', $database);
            if (! $server['cluster'] && ! unless_denied($select, $database == $server['database'])) {
                continue;
            }
            foreach (scan($node, $pattern) as $key) {
                $found[] = ['database' => (int) $database, 'key' => $key, 'known_job' => holds_known_job($node, $key)];
            }
        }
        // The connection may be a persistent one.
        if (! $server['cluster']) {
            unless_denied(fn () => $node('SELECT', $server['database']), null);
        }
    }

    return $found;
}

/**
 * Runs each command in a script, on a key of the cache or of a queue connection. Gives what Redis
 * said to each that failed, by its place in the list.
 */
function try_redis(array $trials): object
{
    $failures = [];
    foreach ($trials as $number => [$queue, $key, $words]) {
        $connection = $queue === null ? cache_connection() : queue_connection($queue);
        $key = $queue === null ? cache()->getStore()->getPrefix().$key : $key;
        try {
            if ($words[0] === 'scan') {
                with_redis($connection, fn ($redis) => array_map(fn ($node) => $node(...$words), redis_nodes($redis)));
            } else {
                lua($connection, 'redis/try_command.lua', [$key], $words);
            }
        } catch (\Throwable $e) {
            $failures[$number] = for_people($e->getMessage());
        }
    }

    return (object) $failures;
}

/** Sends bytes on a connection that is kept under `id`, and gives the bytes of the replies. */
function redis_exchange(
    string $id,
    ?string $address,
    string $tlsOptions,
    float $seconds,
    string $commands,
    ?array $sieve = null
): string {
    static $wires = [];
    $sieve = $sieve ? Sieve::told($sieve) : null;
    if ($address) {
        unset($wires[$id]);
        $wires[$id] = open_wire($address, json_decode($tlsOptions, true), $seconds);
    }
    $wire = $wires[$id] ?? wire_failed(null);
    $commands = base64_decode($commands);
    fwrite($wire, $commands);
    for ([$replies, $due] = ['', count_commands($commands)]; $due > 0; $due--) {
        $replies .= $reply = read_value($wire, $sieve);
        if ($reply[0] === '-') {
            break; // Redis may hang up after an error, and the caller goes no further
        }
    }

    return base64_encode($replies);
}
