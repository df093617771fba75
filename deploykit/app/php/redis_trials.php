<?php

// Trying out, without changing anything, what a deploy and its workers will ask of Redis.

namespace Deploykit\Probe;

/**
 * Runs each command in a script, on a key of the cache or of a queue connection. Gives what Redis
 * said to each that failed, by its place in the list.
 */
function try_redis(array $arguments): object
{
    $failures = [];
    foreach ($arguments['trials'] as $number => [$queue, $key, $words]) {
        $connection = $queue === null ? cache_connection() : queue_connection($queue);
        $key = $queue === null ? cache()->getStore()->getPrefix().$key : $key;
        $script = "for n, word in ipairs(ARGV) do if word == 'KEY' then ARGV[n] = KEYS[1] end end"
            .' redis.call(unpack(ARGV)) return 1';
        try {
            $words[0] === 'scan'
                ? with_redis($connection, fn ($redis) => array_map(fn ($node) => $node(...$words), redis_nodes($redis)))
                : lua($connection, $script, [$key], $words);
        } catch (\Throwable $e) {
            $failures[$number] = for_people($e->getMessage());
        }
    }

    return (object) $failures;
}

/** What a worker does before each job, in the versions that have it. Gives the error, if any. */
function try_pause_poll(array $arguments): ?string
{
    try {
        foreach (method_exists(app('queue'), 'getPausedQueues') ? $arguments['workers'] : [] as [$connection, $queues]) {
            (\Illuminate\Queue\Worker::$pausable ?? true) && app('queue')->getPausedQueues($connection, $queues);
        }
    } catch (\Throwable $e) {
        return for_people(get_class($e).': '.$e->getMessage());
    }

    return null;
}
