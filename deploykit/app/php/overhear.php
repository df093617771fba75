<?php

// Workers that started before the settings changed show their cache prefix only to Redis.

namespace Deploykit\Probe;

/** The other places, each a database and a prefix, in which `overhear` found workers looking. */
function former_caches(array $add = []): array
{
    static $places = [];

    return $places = array_unique(array_merge($places, $add), SORT_REGULAR);
}

/** Watches Redis until each worker, known by its local ports, has read its restart key. */
function overhear(array $arguments): array
{
    $server = redis_server(cache_connection() ?? 'default');
    $host = strpos($server['host'], ':') === false ? $server['host'] : "[{$server['host']}]";
    $wire = stream_socket_client("tcp://$host:{$server['port']}", $code, $why, 2);
    $send = fn (...$words) => fwrite($wire, '*'.count($words)."\r\n".implode(array_map(fn ($word) => '$'.strlen($word)."\r\n$word\r\n", $words)));
    $server['password'] && $send('AUTH', ...array_filter([$server['username'], $server['password']], 'is_string'));
    $send('MONITOR');
    stream_set_timeout($wire, 0, 100000);

    [$unheard, $own] = [$arguments['ports'], [$server['database'], $server['prefix'].cache()->getStore()->getPrefix()]];
    for ($until = microtime(true) + $arguments['seconds']; $unheard && microtime(true) < $until && ! feof($wire); ) {
        $line = (string) fgets($wire);
        if (strpos($line, '-') === 0) {
            break;
        }
        if (preg_match('/^\+\S+ \[(\d+) \S+:(\d+)\] "GET" "(.*)'.RESTART_KEY.'"/i', $line, $read)) {
            $others = array_filter($unheard, fn ($ports) => ! in_array((int) $read[2], $ports, true));
            $place = [(int) $read[1], stripcslashes($read[3])];
            former_caches($others !== $unheard && $place !== $own ? [$place] : []);
            $unheard = $others;
        }
    }

    return ['unheard' => count($unheard), 'pauses' => (object) former_pauses()];
}

function former_pauses(): array
{
    $pauses = [];
    in_former_caches(function (\Closure $node, string $prefix) use (&$pauses) {
        foreach (scan($node, starting($prefix.'illuminate:queue').':paused*') as $key) {
            $left = $node('TTL', $key);
            $pauses[substr($key, strlen($prefix))] = $left < 0 ? null : time() + $left;
        }
    });

    return $pauses;
}

function in_former_caches(\Closure $use): void
{
    foreach (former_caches() as [$database, $prefix]) {
        [$node] = redis_nodes(app('redis')->resolve(cache_connection()));
        $node('SELECT', $database);
        $use($node, $prefix);
        // The connection may be a persistent one.
        $node('SELECT', redis_server(cache_connection() ?? 'default')['database']);
    }
}
