<?php

// Pauses that people set, and putting them back after the cache has been flushed.

namespace Deploykit\Probe;

use Illuminate\Cache\FileStore;
use Illuminate\Cache\RedisStore;
use Illuminate\Queue\Events;
use Illuminate\Queue\QueueManager;
use Illuminate\Queue\Worker;

/**
 * The pauses that are set now, each with the time at which it ends, or null.
 *
 * While there are any, a canary sits in the cache. When it is gone too, the pauses did not end
 * by `queue:resume` but by a flush, and they are set again.
 */
function keep_pauses(array $arguments): object
{
    static $keysFor = [], $known = [], $values = [];
    $keys = $keysFor[implode(',', $arguments['queues'])] ??= pause_keys($arguments['queues']);
    $canary = "deploykit:canary:{$arguments['token']}";
    $set = array_filter(pause_values($keys), fn ($value) => $value !== $arguments['token']);
    $values = $set + $values;
    $seen = array_map(__NAMESPACE__.'\expiry', array_combine(array_keys($set), array_keys($set)));
    // The canary is looked at last and set first, so that no flush can fall between the two.
    $flushed = ($known || $seen) && ! cache()->has($canary);
    $kept = $flushed ? $known : array_filter(array_diff_key($known, $seen), __NAMESPACE__.'\went_with_its_folder', ARRAY_FILTER_USE_KEY);
    $known = $kept + $seen;
    ($flushed || $kept) && write_cache(fn () => cache()->put($canary, 1, 3600));
    add_pauses(['pauses' => $kept, 'values' => $values, 'token' => $arguments['token']]);

    return (object) $known;
}

/** A file cache is flushed a folder at a time, so the canary can go long before or after. A resume leaves the folder. */
function went_with_its_folder(string $key): bool
{
    if (! ($store = cache()->getStore()) instanceof FileStore) {
        return false;
    }
    usleep(100000); // the folder goes a moment after its files
    clearstatcache();

    return ! is_dir(dirname((fn () => $this->path($key))->call($store)));
}

function add_pauses(array $arguments): void
{
    foreach ($arguments['pauses'] as $key => $ends) {
        if (in_array(cache()->get($key), [null, $arguments['token']], true) && ($ends ?? INF) > time()) {
            write_cache(fn () => cache()->put($key, $arguments['values'][$key] ?? true, $ends ? (int) ceil($ends - time()) : null));
        }
    }
}

/** What those of the keys hold that pause a queue. */
function pause_values(array $keys): array
{
    // One key at a time, since a server in cluster mode refuses to read several slots at once.
    $read = fn () => cache()->getStore() instanceof RedisStore ? array_combine($keys, array_map([cache(), 'get'], $keys)) : cache()->many($keys);

    return array_filter(unless_error(NO_TABLE, [], $read));
}

/** Every pause that is set, a deploy's too: its key, its value if that is text, and the seconds left. */
function list_pauses(array $arguments): array
{
    $list = function () use ($arguments) {
        $values = pause_values(pause_keys($arguments['queues']));

        return array_map(fn ($key, $value) => [$key, is_string($value) ? $value : '', ($ends = expiry($key)) ? $ends - time() : null], array_keys($values), $values);
    };

    return unless_error(NO_TABLE, [], $list);
}

/** Which kinds of pause this Laravel has, and whether its workers look for them. */
function pause_support(): array
{
    return [
        'all' => method_exists(QueueManager::class, 'pauseAll'),
        'one' => method_exists(QueueManager::class, 'pause'),
        'polled' => Worker::$pausable ?? true,
    ];
}

/** Like `queue:pause`, but the value says who did it. Laravel asks only whether it is truthy. */
function set_pause(array $arguments): void
{
    ['key' => $key, 'value' => $value, 'seconds' => $seconds, 'queue' => $queue] = $arguments;
    write_cache(fn () => cache()->put($key, $value, $seconds));
    events_due($queue ? new Events\QueuePaused($queue[0], $queue[1], $seconds) : new Events\QueuesPaused);
}

/** Like `queue:resume`, but a value that starts with `unless` stays. */
function lift_pause(array $arguments): void
{
    ['key' => $key, 'queue' => $queue] = $arguments;
    $store = cache()->getStore();
    $onKey = fn ($script, ...$values) => lua(cache_connection(), $script, [$store->getPrefix().$key], $values);
    $stored = $store instanceof RedisStore ? $onKey("return redis.call('get', KEYS[1]) or ''") : null;
    $value = cache()->get($key);
    if (is_string($value) && strpos($value, $arguments['unless']) === 0) {
        return;
    }
    // A deploy sets its own only in Redis, and may do so at any moment.
    $stored === null
        ? write_cache(fn () => cache()->forget($key))
        : $onKey("return redis.call('get', KEYS[1]) == ARGV[1] and redis.call('del', KEYS[1]) or 0", $stored);
    events_due($queue ? new Events\QueueResumed(...$queue) : new Events\QueuesResumed);
}

function pause_keys(array $queues): array
{
    $keys = array_merge([PAUSE_KEY], preg_filter('/^/', QUEUE_PAUSE_KEY, $queues), array_keys(cache_rows(QUEUE_PAUSE_KEY)));
    $store = cache()->getStore();
    foreach ($store instanceof RedisStore ? redis_nodes($store->connection()) : [] as $node) {
        $prefix = redis_server(cache_connection() ?? 'default')['prefix'].$store->getPrefix();
        foreach (unless_denied(fn () => scan($node, starting($prefix.QUEUE_PAUSE_KEY)), []) as $key) {
            $keys[] = substr($key, strlen($prefix));
        }
    }

    return array_values(array_unique($keys));
}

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
