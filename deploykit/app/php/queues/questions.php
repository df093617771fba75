<?php

// How many jobs each queue has, and which of them workers hold. No more than a few jobs are read.

namespace Deploykit\Probe;

/** A row for each queue that holds jobs, in the place where a connection keeps them. */
function queue_counts(string $connection, array $queues): array
{
    $rows = queue_store($connection)->counts($queues);

    return array_values(array_filter($rows, fn ($row) => $row['pending'] + $row['delayed'] + $row['reserved']));
}

/** As a queue that cannot be read counts them itself. */
function queue_size(string $connection, array $queues): int
{
    return (int) array_sum(array_map([app('queue')->connection($connection), 'size'], $queues));
}

/** On Redis, with the reservations that have expired. */
function count_reserved(string $connection, array $queues): int
{
    $count = fn ($queue) => lua(
        queue_connection($connection),
        'queues/count_reserved.lua',
        [queue_key($connection, $queue).':reserved']
    );

    return array_sum(array_map($count, $queues));
}

/**
 * Looks at `queues`, a list of names for each connection. A table needs none: all of it is seen.
 *
 * Given `next`, as the last look gave it, it also says on which queues that job has been taken.
 * Null if a table is locked, or has gone since, as while SQLite rebuilds it.
 */
function reserved_jobs(array $queues, ?array $next): ?array
{
    $look = ['reserved' => [], 'waiting' => [], 'next' => [], 'taken' => []];
    foreach ($queues as $connection => $names) {
        $found = unless_error(LOCKED, null, fn () => queue_store($connection)->reserved($names, $next));
        if ($found === null) {
            return null;
        }
        $look = array_merge_recursive($look, $found);
    }

    return ['waiting' => (object) $look['waiting'], 'next' => (object) $look['next']] + $look;
}

/** The reservations that stand now, and still do after `lasting` seconds. Null if a table is locked. */
function reservations(array $queues, float $lasting): ?array
{
    $unexpired = fn (array $look) => array_filter(
        array_column($look['reserved'], null, 'id'),
        fn ($job) => $job['seconds_left'] > 0
    );
    for ([$held, $until] = [null, microtime(true) + $lasting]; true; usleep((int) ($rest * 1e6))) {
        $began = microtime(true);
        if ($look = reserved_jobs($queues, null)) {
            $held = array_intersect_key($held ?? $unexpired($look), $unexpired($look));
        }
        if ($held === [] || microtime(true) > $until) {
            return $held ? array_values($held) : $held;
        }
        $rest = max(0.01, 3 * (microtime(true) - $began)); // a look reads the whole of a table
    }
}
