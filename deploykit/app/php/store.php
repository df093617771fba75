<?php

// What a deploy writes to the app's own stores: the pause and the restart key.

namespace Deploykit\Probe;

use Illuminate\Cache\RedisStore;
use Illuminate\Queue\Events\QueuesPaused;
use Illuminate\Queue\Events\QueuesResumed;

const PAUSE_KEY = 'illuminate:queues:paused';
const QUEUE_PAUSE_KEY = 'illuminate:queue:paused:'; // and then connection:queue
const RESTART_KEY = 'illuminate:queue:restart';
const SET_PAUSE = "return redis.call('set', KEYS[1], ARGV[1], 'nx', 'px', ARGV[2]) and 1 or 0";
const RENEW_PAUSE = "return redis.call('get', KEYS[1]) == ARGV[1] and redis.call('pexpire', KEYS[1], ARGV[2]) or 0";
const LIFT_PAUSE = "return redis.call('get', KEYS[1]) == ARGV[1] and redis.call('del', KEYS[1]) or 0";

/** Runs `$use` on a Redis connection. One that failed is dropped, so the next call reconnects. */
function with_redis(?string $name, \Closure $use)
{
    try {
        return $use(app('redis')->connection($name));
    } catch (\Throwable $e) {
        app('redis')->purge($name);
        throw $e;
    }
}

/** Scripts return no nil, because phpredis gives false both for that and for an error. */
function lua(?string $name, string $script, array $keys, array $values = [])
{
    return with_redis($name, function ($redis) use ($script, $keys, $values) {
        $result = $redis->eval($script, count($keys), ...$keys, ...array_map('strval', $values));
        if ($result === false) {
            throw new \RuntimeException('Redis refused a script: '.$redis->client()->getLastError());
        }

        return $result;
    });
}

function cache_connection(): ?string
{
    return (fn () => $this->connection)->call(cache()->getStore());
}

function queue_connection(string $name): ?string
{
    return config("queue.connections.$name.connection");
}

/** Runs a script on a pause key, with the token in the store's own encoding as ARGV[1]. */
function on_pause_key(string $script, array $arguments, string $key = PAUSE_KEY): bool
{
    $store = cache()->getStore();
    $encode = fn ($token) => method_exists($this, 'pack') ? $this->pack($token, $this->connection()) : $this->serialize($token);
    $values = [$encode->call($store, $arguments['token']), (int) (($arguments['seconds'] ?? 0) * 1000)];

    return (bool) lua(cache_connection(), $script, [$store->getPrefix().$key], $values);
}

function events_due(?object $add = null): array
{
    static $due = [];
    [$now, $due] = $add ? [[], [...$due, $add]] : [$due, []];

    return $now;
}

/** Sets the pause key, unless anyone has. */
function pause(array $arguments): void
{
    on_pause_key(SET_PAUSE, $arguments) && events_due(new QueuesPaused);
}

function renew_pause(array $arguments): void
{
    on_pause_key(RENEW_PAUSE, $arguments);
}

function resume(array $arguments): void
{
    on_pause_key(LIFT_PAUSE, $arguments) && events_due(new QueuesResumed);
}

/** Fires the events of `pause` and `resume`. It is a question of its own since listeners take time. */
function announce(): void
{
    array_map('event', events_due());
}

/** Unlike `queue:restart`, this never writes the same value twice. */
function restart(): void
{
    $value = sprintf('%.6F', microtime(true));
    $write = fn () => cache()->forever(RESTART_KEY, $value);
    in_former_caches(fn (\Closure $node, string $prefix) => $node('SET', $prefix.RESTART_KEY, $value));
    cache()->getStore() instanceof RedisStore ? with_redis(cache_connection(), $write) : write_cache($write);
}

/** A worker that started with no restart key would take a flush to mean that it may stay. */
function keep_restart(): void
{
    cache()->has(RESTART_KEY) || restart();
}

function interrupt_schedule(): void
{
    write_cache(fn () => cache()->put('illuminate:schedule:interrupt', true, now()->endOfMinute()));
}

function reach_queue(array $arguments): void
{
    $size = fn () => app('queue')->connection($arguments['connection'])->size('{deploykit}'); // a cluster needs the hash tag
    with_redis(queue_connection($arguments['connection']), $size);
}
