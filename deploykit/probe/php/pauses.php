<?php

// Pauses that people have set, and putting them back after the cache has been flushed.

namespace Deploykit\Probe;

use Illuminate\Cache\RedisStore;

/**
 * The pauses that are set now, each with the time at which it ends, or null.
 *
 * While there are any, a canary sits in the cache. When it is gone too, the pauses did not end
 * by `queue:resume` but by a flush, and they are set again.
 */
function keep_pauses(array $arguments): object
{
    static $keys, $known = [];
    $keys ??= pause_keys($arguments['queues']);
    $canary = "deploykit:canary:{$arguments['token']}";
    // One key at a time, since a server in cluster mode refuses to read several slots at once.
    $values = cache()->getStore() instanceof RedisStore ? array_combine($keys, array_map([cache(), 'get'], $keys)) : cache()->many($keys);
    $set = array_filter($values, fn ($value) => $value && $value !== $arguments['token']);
    $seen = array_map(__NAMESPACE__.'\expiry', array_combine(array_keys($set), array_keys($set)));
    // The canary is looked at last and set first, so that no flush can fall between the two.
    if (($known || $seen) && ! cache()->has($canary)) {
        $known += $seen;
        write_cache(fn () => cache()->put($canary, 1, 3600));
        add_pauses(['pauses' => $known, 'token' => $arguments['token']]);
    } else {
        $known = $seen;
    }

    return (object) $known;
}

function add_pauses(array $arguments): void
{
    foreach ($arguments['pauses'] as $key => $ends) {
        if (in_array(cache()->get($key), [null, $arguments['token']], true) && ($ends ?? INF) > time()) {
            write_cache(fn () => cache()->put($key, true, $ends ? (int) ceil($ends - time()) : null));
        }
    }
}

function pause_keys(array $queues): array
{
    $keys = array_merge([PAUSE_KEY], preg_filter('/^/', 'illuminate:queue:paused:', $queues), array_keys(cache_rows('illuminate:queue:paused:')));
    $store = cache()->getStore();
    foreach ($store instanceof RedisStore ? redis_nodes($store->connection()) : [] as $node) {
        $prefix = redis_server(cache_connection() ?? 'default')['prefix'].$store->getPrefix();
        foreach (scan($node, addcslashes($prefix, '*?[]\\').'illuminate:queue:paused:*') as $key) {
            $keys[] = substr($key, strlen($prefix));
        }
    }

    return array_values(array_unique($keys));
}

function expiry(string $key): ?int
{
    $store = cache()->getStore();
    $left = $store instanceof RedisStore ? $store->connection()->ttl($store->getPrefix().$key) : -1;

    return $left < 0 ? cache_rows($key)[$key] ?? null : time() + $left;
}
