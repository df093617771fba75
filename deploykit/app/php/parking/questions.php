<?php

// Parking the jobs that the deployer has marked, listing parked jobs, and putting them back.
// Nothing is unserialized.

namespace Deploykit\Probe;

/**
 * For each queue: how many marked jobs wait, how many workers hold, and the seconds until the last is due.
 * The marks are those that are given, or else those of `run` in `file`.
 */
function count_marked(
    ?array $marks = null,
    ?string $file = null,
    ?string $run = null,
    bool $awaited = false,
    bool $onlyReserved = false
): array {
    $found = [];
    foreach (marked_queues($marks ?? marks_in($file, $run), $awaited) as $label => [$connection, $queue, $marked]) {
        $counts = ['queue' => $label, 'waiting' => 0, 'held' => 0, 'due_in' => 0];
        foreach (queue_store($connection)->waitingPortions($queue, $onlyReserved) as [$jobs]) {
            foreach (array_filter($jobs, fn ($job) => is_marked($job['payload'], $marked)) as $job) {
                $counts[$job['held'] ? 'held' : 'waiting']++;
                $counts['due_in'] = max($counts['due_in'], $job['due'] - time());
            }
        }
        $found[] = $counts;
    }

    return $found;
}

/**
 * Parks for a moment, and says whether all is done. Several hosts may be at it at once.
 * The marks are as for `count_marked`, and `copying` is as for `edit_list`.
 */
function park_marked(int $stamp, array $copying, ?array $marks = null, ?string $file = null, ?string $run = null): bool
{
    $begin = fn () => sweep(
        marked_queues($marks ?? marks_in($file, $run), false),
        $file === null ? null : suspicion_in($file, $run),
        $stamp,
        $copying
    );

    return in_slices("park $stamp", $begin)[0];
}

/** For each connection, rows of [queue, class, count, oldest], or why it could not be read. */
function count_parked(array $connections, ?int $stamp = null): array
{
    return array_map(function (string $connection) use ($stamp) {
        try {
            return parked_by_class($connection, $stamp);
        } catch (\Throwable $e) {
            return for_people($e->getMessage());
        }
    }, $connections);
}

/**
 * The next portion of the parked jobs, of the copies of failed ones, or of both. With `tidy` it
 * discards each copy whose failed job is still there.
 */
function read_parked(bool $first, string $connection, bool $failed, bool $parked, bool $tidy): array
{
    return read_on($first, function () use ($connection, $failed, $parked, $tidy): \Generator {
        $store = queue_store($connection);
        $describe = fn ($job) => ['connection' => $connection, 'failed' => isset($job['failed'])] + $job;
        foreach ($store->parkedPortions() as $jobs) {
            $spare = spare_copies($jobs);
            if ($spare && $tidy) {
                $store->unpark(array_map(fn ($job) => [$job['key'], false], $spare));
            }
            $jobs = array_map($describe, array_diff_key($jobs, $spare));
            if ($wanted = array_filter($jobs, fn ($job) => $job['failed'] ? $failed : $parked)) {
                yield $wanted;
            }
        }
    });
}

/** Each job is [key, payload in base64 or null]. */
function unpark(string $connection, array $jobs, bool $afresh): int
{
    $decode = fn ($job) => [$job[0], isset($job[1]) ? base64_decode($job[1]) : null];

    return queue_store($connection)->unpark(array_map($decode, $jobs), $afresh);
}

/**
 * Asks `change`, which is `unpark` or `requeue_failed`. For changes that are sent without waiting:
 * none is made unless all before it were, to keep the order.
 */
function in_order(string $series, int $turn, string $change, array $arguments): int
{
    static $next = [];
    if ($turn !== ($next[$series] ?? 0)) {
        throw new \RuntimeException('the portion before this one has failed');
    }
    $answer = answer($change, $arguments);
    $next[$series] = $turn + 1;

    return $answer;
}
