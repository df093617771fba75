<?php

// The jobs of Redis queues, for a walk.

namespace Deploykit\Probe;

/** Those of one type, each with its "connection:queue". The lists that only wake workers are left out. */
function queue_keys_of_type(string $connection, string $type, array $sieve): array
{
    [$redis, $found] = [queue_connection($connection), []];
    foreach (keys_starting($redis, 'queues:') as $key) {
        $name = substr($key, strlen('queues:'));
        $queue = "$connection:".($type === 'zset' ? preg_replace('/:(delayed|reserved)$/D', '', $name) : $name);
        $isWanted = in_array($queue, $sieve['queues'] ?? [$queue], true);
        if ($isWanted && lua($redis, 'renames/queue_type.lua', [$key]) === $type) {
            $found[$key] = $queue;
        }
    }

    return $found;
}

/** A worker deletes its job by the bytes that it reserved. If they had changed, it would run again. */
function jobs_in_sets(string $connection, array $sieve, bool $noneRuns): \Generator
{
    $redis = queue_connection($connection);
    foreach (queue_keys_of_type($connection, 'zset', $sieve) as $key => $queue) {
        $mayRun = ! $noneRuns && substr($key, -9) === ':reserved';
        foreach (set_pages($redis, $key, $sieve) as $page) {
            [$idle, $held] = [[], []];
            foreach ($page as [$score, $job]) {
                if ($mayRun && $score > time()) {
                    $held[] = $job;
                } else {
                    $idle[] = $job;
                }
            }
            $replace = function (array $new) use ($redis, $key, $idle): void {
                foreach (per_script($new) as $some) {
                    lua($redis, 'renames/replace_in_set.lua', [$key], in_turns($idle, $some));
                }
            };
            yield ['job', $idle, $replace, array_map(fn () => $queue, $idle)];
            yield ['job', $held, null];
        }
    }
}

function new_jobs_in_lists(string $connection, array $sieve, object $met): \Generator
{
    $redis = queue_connection($connection);
    foreach (queue_keys_of_type($connection, 'list', $sieve) as $key => $queue) {
        $next = bookmark($redis, $key);
        foreach (list_pages($redis, $key, $sieve, $met->bookmarks["$redis $key"] ?? []) as $jobs) {
            yield ['job', $jobs, true, array_map(fn () => $queue, $jobs)];
        }
        $met->bookmarks["$redis $key"] = $next;
    }
}
