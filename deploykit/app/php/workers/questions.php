<?php

// Telling workers and the scheduler to stop, and waking workers so that they hear it.

namespace Deploykit\Probe;

use Illuminate\Cache\RedisStore;
use Illuminate\Queue\Console\WorkCommand;

const RESTART_KEY = 'illuminate:queue:restart';

/** The names of `queue:work` and of the commands that extend it. */
function worker_commands(): array
{
    $commands = commands_that_may_work();
    $works = fn ($command) => $command instanceof WorkCommand;

    return array_keys(array_filter($commands, $works));
}

/** Unlike `queue:restart`, this never writes the same value twice. */
function restart(): void
{
    $value = sprintf('%.6F', microtime(true));
    $write = fn () => cache()->forever(RESTART_KEY, $value);
    in_former_caches(fn (\Closure $node, string $prefix) => $node('SET', $prefix.RESTART_KEY, $value));
    if (cache()->getStore() instanceof RedisStore) {
        with_redis(cache_connection(), $write);
    } else {
        write_cache($write);
    }
}

/** A worker that started with no restart key would take a flush to mean that it may stay. */
function keep_restart(): void
{
    if (! cache()->has(RESTART_KEY)) {
        restart();
    }
}

function interrupt_schedule(): void
{
    write_cache(fn () => cache()->put('illuminate:schedule:interrupt', true, now()->endOfMinute()));
}

/** Frees workers that are blocked on a queue, then takes back the notices that none of them took. */
function unblock(string $connection, string $queue, int $workers): void
{
    $redis = queue_connection($connection);
    $key = queue_key($connection, $queue);
    lua($redis, 'workers/notify.lua', ["$key:notify"], [$workers]);
    lua($redis, 'workers/take_back_notices.lua', ["$key:notify", $key], [$workers]);
}
