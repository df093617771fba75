<?php

// Workers that started before the cache's prefix or database changed still look under the old one.

namespace Deploykit\Probe;

use Illuminate\Cache\RedisStore;

/** The places on the cache's server that `use_former_cache` has named: a database and a prefix. */
function former_caches(?array $places = null): array
{
    static $known = [];

    return $known = $places ?? $known;
}

/** From here on the restart signal is written there too. Gives the pauses there, each with its end. */
function use_former_cache(array $arguments): object
{
    // Up to Laravel 10 the store adds a colon.
    $prefix = $arguments['redis_prefix'].(new RedisStore(app('redis'), $arguments['prefix']))->getPrefix();
    former_caches([[$arguments['database'], $prefix]]);
    $pauses = [];
    in_former_caches(function (\Closure $node, string $prefix) use (&$pauses) {
        foreach (scan($node, starting($prefix.'illuminate:queue').':paused*') as $key) {
            $left = $node('TTL', $key);
            if ($left !== -2) { // it has just ended
                $pauses[substr($key, strlen($prefix))] = $left < 0 ? null : time() + $left;
            }
        }
    });

    return (object) $pauses;
}

/** A place that the app's user may no longer use is passed over. */
function in_former_caches(\Closure $use): void
{
    foreach (former_caches() as [$database, $prefix]) {
        [$node] = redis_nodes(app('redis')->resolve(cache_connection()));
        unless_denied(function () use ($node, $database, $prefix, $use) {
            $node('SELECT', $database);
            $use($node, $prefix);
        }, null);
        // The connection may be a persistent one.
        unless_denied(fn () => $node('SELECT', redis_server(cache_connection() ?? 'default')['database']), null);
    }
}
