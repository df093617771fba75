<?php

// Jobs that run for long, and the deploy's own pause of just their queues.

namespace Deploykit\Probe;

use Illuminate\Queue\Events\QueuePaused;
use Illuminate\Queue\Events\QueueResumed;

/** The reservations that stand now, and still do after `lasting` seconds. It first sets `pause`. */
function reservations(array $arguments): array
{
    isset($arguments['pause']) && pause_queues($arguments['pause']);
    $held = unexpired_reservations($arguments['queues']);
    for ($until = microtime(true) + $arguments['lasting']; $held && microtime(true) < $until; ) {
        usleep(10000);
        $held = array_intersect_key($held, unexpired_reservations($arguments['queues']));
    }

    return array_values($held);
}

function unexpired_reservations(array $queues): array
{
    $script = <<<'LUA'
        local held = redis.call('zrangebyscore', KEYS[1], ARGV[1], '+inf', 'withscores', 'limit', 0, 200)
        for i = 1, #held, 2 do held[i] = redis.sha1hex(held[i]) end
        return held
        LUA;
    $found = [];
    foreach ($queues as [$connection, $queue]) {
        $held = lua(queue_connection($connection), $script, [queue_key($connection, $queue).':reserved'], [time()]);
        $retryAfter = config("queue.connections.$connection.retry_after") ?? 60;
        foreach (array_chunk($held, 2) as [$id, $expires]) {
            $found[$id] = [$connection, $queue, $id, $expires - $retryAfter];
        }
    }

    return $found;
}

function pause_queues(array $arguments): void
{
    foreach ($arguments['queues'] as [$connection, $queue]) {
        $key = QUEUE_PAUSE_KEY."$connection:$queue";
        on_pause_key(SET_PAUSE, $arguments, $key) ? events_due(new QueuePaused($connection, $queue)) : on_pause_key(RENEW_PAUSE, $arguments, $key);
    }
}

function resume_queues(array $arguments): void
{
    foreach ($arguments['queues'] as [$connection, $queue]) {
        on_pause_key(LIFT_PAUSE, $arguments, QUEUE_PAUSE_KEY."$connection:$queue")
            && events_due(new QueueResumed($connection, $queue));
    }
}
