<?php

// Finding the pauses in the app's cache, and putting them back after a flush.

namespace Deploykit\Probe;

use Illuminate\Cache\FileStore;
use Illuminate\Cache\RedisStore;

const PAUSE_KEY = 'illuminate:queues:paused';
const QUEUE_PAUSE_KEY = 'illuminate:queue:paused:'; // and then connection:queue

function pause_keys(array $queues): array
{
    $named = preg_filter('/^/', QUEUE_PAUSE_KEY, $queues);
    $keys = array_merge([PAUSE_KEY], $named, array_keys(cache_rows(QUEUE_PAUSE_KEY)));
    $store = cache()->getStore();
    foreach ($store instanceof RedisStore ? redis_nodes($store->connection()) : [] as $node) {
        $prefix = redis_server(cache_connection() ?? 'default')['prefix'].$store->getPrefix();
        foreach (unless_denied(fn () => scan($node, starting($prefix.QUEUE_PAUSE_KEY)), []) as $key) {
            $keys[] = substr($key, strlen($prefix));
        }
    }

    return array_values(array_unique($keys));
}

/** What those of the keys hold that pause a queue. */
function pause_values(array $keys): array
{
    // One key at a time, since a server in cluster mode refuses to read several slots at once.
    $read = fn () => cache()->getStore() instanceof RedisStore
        ? array_combine($keys, array_map([cache(), 'get'], $keys))
        : cache()->many($keys);

    return array_filter(unless_error(NO_TABLE, [], $read));
}

/** When a key of the cache ends. Null if it never does. */
function expiry(string $key): ?int
{
    $store = cache()->getStore();
    if ($store instanceof FileStore) {
        $left = (fn () => $this->getPayload($key))->call($store)['time'];

        return $left && $left < 5 * 365 * 86400 ? time() + $left : null;
    }
    $left = $store instanceof RedisStore ? $store->connection()->ttl($store->getPrefix().$key) : -1;

    return $left < 0 ? cache_rows($key)[$key] ?? null : time() + $left;
}

/**
 * A file cache is flushed a folder at a time, so the canary can go long before or after.
 * A resume leaves the folder.
 */
function went_with_its_folder(string $key): bool
{
    if (! ($store = cache()->getStore()) instanceof FileStore) {
        return false;
    }
    usleep(100000); // the folder goes a moment after its files
    clearstatcache();

    return ! is_dir(dirname((fn () => $this->path($key))->call($store)));
}

/** Sets each pause that has time left, unless someone has. It takes the place of the deploy's own. */
function restore_pauses(array $pauses, string $token, array $values): void
{
    foreach ($pauses as $key => $ends) {
        if (in_array(cache()->get($key), [null, $token], true) && ($ends ?? INF) > time()) {
            write_cache(fn () => cache()->put($key, $values[$key] ?? true, $ends ? (int) ceil($ends - time()) : null));
        }
    }
}
