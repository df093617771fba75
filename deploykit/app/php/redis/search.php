<?php

// Finding keys, and telling whose they are.

namespace Deploykit\Probe;

/** Without the connection's prefix, which Laravel's client puts back. */
function keys_starting(?string $redis, string $start): array
{
    $prefix = redis_server($redis ?? 'default')['prefix'];
    $search = fn ($node) => scan($node, starting($prefix.$start));
    $found = with_redis($redis, fn ($connection) => array_map($search, redis_nodes($connection)));

    return array_map(fn ($key) => substr($key, strlen($prefix)), array_merge(...$found));
}

function databases(\Closure $node): array
{
    $info = unless_denied(fn () => $node('INFO', 'keyspace'), null);
    preg_match_all('/^db(\d+):/m', $info ?? '', $listed);

    return $info === null ? range(0, 15) : $listed[1];
}

function holds_known_job(\Closure $node, string $key): bool
{
    $script = \Deploykit\LUA['redis/first_job.lua'];
    $job = json_decode(unless_denied(fn () => $node('EVAL', $script, 1, $key), ''), true);
    // Every app has the framework's wrappers for mail and the like; the display name is what they wrap.
    $names = array_filter([$job['data']['commandName'] ?? null, $job['displayName'] ?? null], 'is_string');

    return (bool) array_filter(preg_grep('/^Illuminate\\\\/', $names, PREG_GREP_INVERT), 'class_exists');
}
