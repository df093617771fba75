<?php

// Reaching Redis through the app's own client, be it phpredis or Predis.

namespace Deploykit\Probe;

/**
 * Runs `$use` on a Redis connection. One that failed is dropped, so the next call reconnects.
 *
 * @return mixed
 */
function with_redis(?string $name, \Closure $use)
{
    try {
        return $use(app('redis')->connection($name));
    } catch (\Throwable $e) {
        app('redis')->purge($name);
        throw $e;
    }
}

/**
 * Runs the script of a .lua file. None returns nil, because phpredis gives false both for that and
 * for an error.
 *
 * @return mixed
 */
function lua(?string $name, string $path, array $keys, array $values = [])
{
    $script = \Deploykit\LUA[$path];

    return with_redis($name, function ($redis) use ($script, $keys, $values) {
        $result = $redis->eval($script, count($keys), ...$keys, ...array_map('strval', $values));
        if ($result === false) {
            throw new \RuntimeException('Redis refused a script: '.$redis->client()->getLastError());
        }

        return $result;
    });
}

/**
 * What the command gives, or `$otherwise` if this user or this server may not run it.
 *
 * @param mixed $otherwise
 * @return mixed
 */
function unless_denied(\Closure $command, $otherwise)
{
    return unless_error('/NOPERM|unknown command|out of range|not allowed/', $otherwise, $command);
}

function cache_connection(): ?string
{
    return as_text((fn () => $this->connection)->call(cache()->getStore()), "the cache's connection");
}

function queue_connection(string $name): ?string
{
    return text_setting("queue.connections.$name.connection");
}

function queue_key(string $connection, string $queue): string
{
    $key = fn ($queue) => method_exists($this, 'getQueueRedisKey')
        ? $this->getQueueRedisKey($queue)
        : $this->getQueue($queue);

    return $key->call(app('queue')->connection($connection), $queue);
}
