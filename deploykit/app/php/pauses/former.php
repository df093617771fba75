<?php

// Workers that started before the cache's prefix or database changed still look under the old one.

namespace Deploykit\Probe;

/** The places on the cache's server that `use_former_cache` has named: a database and a prefix. */
function former_caches(?array $places = null): array
{
    static $known = [];

    return $known = $places ?? $known;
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
