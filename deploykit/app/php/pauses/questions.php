<?php

// Pausing queues as Laravel does: for a deploy, whose pause holds its token, and for people.

namespace Deploykit\Probe;

use Illuminate\Cache\RedisStore;
use Illuminate\Queue\Events\QueuePaused;
use Illuminate\Queue\Events\QueueResumed;
use Illuminate\Queue\Events\QueuesPaused;
use Illuminate\Queue\Events\QueuesResumed;
use Illuminate\Queue\QueueManager;
use Illuminate\Queue\Worker;

/** Which kinds of pause this Laravel has, and whether its workers look for them. */
function pause_support(): array
{
    return [
        'all' => method_exists(QueueManager::class, 'pauseAll'),
        'one' => method_exists(QueueManager::class, 'pause'),
        'polled' => Worker::$pausable ?? true,
    ];
}

/** Whether the cache answers, or lacks only its table. Any other failure is thrown. */
function has_cache(): bool
{
    return unless_error(NO_TABLE, false, function () {
        cache()->get(PAUSE_KEY);

        return true;
    });
}

/** What a worker does before each job, in the versions that have it. Gives the error, if any. */
function try_pause_poll(array $workers): ?string
{
    try {
        foreach (method_exists(app('queue'), 'getPausedQueues') ? $workers : [] as [$connection, $queues]) {
            if (Worker::$pausable ?? true) {
                app('queue')->getPausedQueues($connection, $queues);
            }
        }
    } catch (\Throwable $e) {
        return for_people(get_class($e).': '.$e->getMessage());
    }

    return null;
}

/** Pauses all queues, unless anyone has. */
function pause(string $token, float $seconds): void
{
    if (set_own_pause(PAUSE_KEY, $token, $seconds)) {
        events_due(new QueuesPaused());
    }
}

function renew_pause(string $token, float $seconds): void
{
    renew_own_pause(PAUSE_KEY, $token, $seconds);
}

function resume(string $token): void
{
    if (lift_own_pause(PAUSE_KEY, $token)) {
        events_due(new QueuesResumed());
    }
}

/** Sets or renews the deploy's pause of each [connection, queue]. */
function pause_queues(array $queues, string $token, float $seconds): void
{
    foreach ($queues as [$connection, $queue]) {
        $key = QUEUE_PAUSE_KEY."$connection:$queue";
        if (set_own_pause($key, $token, $seconds)) {
            events_due(new QueuePaused($connection, $queue));
        } else {
            renew_own_pause($key, $token, $seconds);
        }
    }
}

function resume_queues(array $queues, string $token): void
{
    foreach ($queues as [$connection, $queue]) {
        if (lift_own_pause(QUEUE_PAUSE_KEY."$connection:$queue", $token)) {
            events_due(new QueueResumed($connection, $queue));
        }
    }
}

/** Fires the events of `pause` and `resume`. It is a question of its own since listeners take time. */
function announce(): void
{
    array_map('event', events_due());
}

/** Every pause that is set, a deploy's too: its key, its value if that is text, and the seconds left. */
function list_pauses(array $queues): array
{
    $describe = function (string $key, $value): array {
        $ends = expiry($key);

        return [$key, is_string($value) ? $value : '', $ends ? $ends - time() : null];
    };
    $list = function () use ($queues, $describe): array {
        $values = pause_values(pause_keys($queues));

        return array_map($describe, array_keys($values), $values);
    };

    return unless_error(NO_TABLE, [], $list);
}

/** Like `queue:pause`, but the value says who did it. Laravel asks only whether it is truthy. */
function set_pause(string $key, ?array $queue, string $value, ?int $seconds): void
{
    write_cache(fn () => cache()->put($key, $value, $seconds));
    events_due($queue ? new QueuePaused($queue[0], $queue[1], $seconds) : new QueuesPaused);
}

/** Like `queue:resume`, but a value that starts with `unless` stays. */
function lift_pause(string $key, ?array $queue, string $unless): void
{
    $store = cache()->getStore();
    $onKey = fn ($script, ...$values) => lua(cache_connection(), $script, [$store->getPrefix().$key], $values);
    $stored = $store instanceof RedisStore ? $onKey('pauses/read.lua') : null;
    $value = cache()->get($key);
    if (is_string($value) && strpos($value, $unless) === 0) {
        return;
    }
    // A deploy sets its own only in Redis, and may do so at any moment.
    if ($stored === null) {
        write_cache(fn () => cache()->forget($key));
    } else {
        $onKey('pauses/lift.lua', $stored);
    }
    events_due($queue ? new QueueResumed(...$queue) : new QueuesResumed);
}

/**
 * The pauses that people have set, each with the time at which it ends, or null.
 *
 * While there are any, a canary sits in the cache. When it is gone too, the pauses did not end
 * by `queue:resume` but by a flush, and they are set again.
 *
 * The host decides this itself. A worker takes a job as soon as it finds no pause, which is sooner
 * than a round trip to the deployer, and a hook may flush the cache when there is no deployer.
 */
function keep_pauses(string $token, array $queues): object
{
    static $keysFor = [], $known = [], $values = [];
    $keys = $keysFor[implode(',', $queues)] ??= pause_keys($queues);
    $canary = "deploykit:canary:$token";
    $set = array_filter(pause_values($keys), fn ($value) => $value !== $token);
    $values = $set + $values;
    $seen = array_map(fn ($key) => expiry($key), array_combine(array_keys($set), array_keys($set)));
    // The canary is looked at last and set first, so that no flush can fall between the two.
    $flushed = ($known || $seen) && ! cache()->has($canary);
    $lost = $flushed
        ? $known
        : array_filter(array_diff_key($known, $seen), fn ($key) => went_with_its_folder($key), ARRAY_FILTER_USE_KEY);
    $known = $lost + $seen;
    if ($flushed || $lost) {
        write_cache(fn () => cache()->put($canary, 1, 3600));
    }
    restore_pauses($lost, $token, $values);

    return (object) $known;
}

/** Carries the pauses that `keep_pauses` gave into this release's cache. */
function add_pauses(array $pauses, string $token): void
{
    restore_pauses($pauses, $token, []);
}

/** From here on the restart signal is written there too. Gives the pauses there, each with its end. */
function use_former_cache(string $prefix, int $database, string $redisPrefix): object
{
    // Up to Laravel 10 the store adds a colon.
    $prefix = $redisPrefix.(new RedisStore(app('redis'), $prefix))->getPrefix();
    former_caches([[$database, $prefix]]);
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
