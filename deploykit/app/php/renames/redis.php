<?php

// The jobs of Redis queues, for a walk.

namespace Deploykit\Probe;

/** Those of one type, but for the lists that only wake workers. */
function queue_keys_of_type(?string $redis, string $type): array
{
    $isOfType = fn ($key) => lua($redis, 'renames/queue_type.lua', [$key]) === $type;

    return array_filter(keys_starting($redis, 'queues:'), $isOfType);
}

/** A worker deletes its job by the bytes that it reserved. If they had changed, it would run again. */
function jobs_in_sets(?string $redis, array $sieve, bool $noneRuns): \Generator
{
    foreach (queue_keys_of_type($redis, 'zset') as $key) {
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
            yield ['job', $idle, function (array $new) use ($redis, $key, $idle): void {
                foreach (per_script($new) as $some) {
                    lua($redis, 'renames/replace_in_set.lua', [$key], in_turns($idle, $some));
                }
            }];
            yield ['job', $held, null];
        }
    }
}

function new_jobs_in_lists(?string $redis, array $sieve, object $met): \Generator
{
    foreach (queue_keys_of_type($redis, 'list') as $key) {
        $next = bookmark($redis, $key);
        foreach (list_pages($redis, $key, $sieve, $met->bookmarks["$redis $key"] ?? []) as $jobs) {
            yield ['job', $jobs, true];
        }
        $met->bookmarks["$redis $key"] = $next;
    }
}
