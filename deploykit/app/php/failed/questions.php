<?php

// Listing failed jobs, and putting them back on their queues by way of the parked ones.

namespace Deploykit\Probe;

use Illuminate\Queue\Failed\FileFailedJobProvider;
use Illuminate\Support\Facades\Date;

/**
 * One page of failed jobs, as [id, "connection:queue", payload].
 *
 * @param int|string|null $after The last id of the page before.
 */
function failed_jobs($after, int $limit): array
{
    if ($query = failed_table()) {
        if ($after !== null) {
            $query->where('id', '>', $after);
        }
        $rows = $query->orderBy('id')->limit($limit)->get(['id', 'connection', 'queue', 'payload'])->all();
    } else {
        $rows = $after === null ? app('queue.failer')->all() : [];
    }

    return array_map(function ($row) {
        return [$row->id, "{$row->connection}:{$row->queue}", base64_encode($row->payload)];
    }, array_values($rows));
}

/** How many jobs have failed since a time, and the latest few. Null if the app keeps none that we can read. */
function failures_since(int $since, int $latest): ?array
{
    $failer = app('queue.failer');
    $from = Date::createFromTimestamp($since)->setTimezone(date_default_timezone_get())->format('Y-m-d H:i:s');
    $answer = fn (int $count, array $rows) => ['count' => $count, 'latest' => array_map(fn ($row) => [
        'queue' => "$row->connection:$row->queue",
        'names' => job_names(json_decode($row->payload, true)),
        'ago' => max(0, time() - strtotime($row->failed_at)),
    ], $rows)];

    if ($failer instanceof FileFailedJobProvider) {
        $rows = array_values(array_filter($failer->all(), fn ($row) => $row->failed_at >= $from));

        return $answer(count($rows), array_slice($rows, 0, $latest));
    }
    if (! method_exists($failer, 'getTable')) {
        return null;
    }
    $failed = fn () => (fn () => $this->getTable())->call($failer)->where('failed_at', '>=', $from);
    $newest = fn () => $failed()->orderByDesc('id')->limit($latest);
    $columns = ['connection', 'queue', 'payload', 'failed_at'];
    $read = fn () => $answer($failed()->count(), $newest()->get($columns)->all());
    $readAtOnce = fn () => in_transaction($failed()->getConnection(), false, OVERVIEW_LOCK_SECONDS, $read);

    return unless_error(NO_TABLE, null, $readAtOnce);
}

/** What sets the jobs that fail from now on apart from those that have. */
function failure_mark(): array
{
    $table = failed_table();
    $last = $table ? unless_error(NO_TABLE, null, fn () => $table->orderByDesc('id')->first(['id', 'payload'])) : null;

    return [
        'id' => $table ? (int) ($last->id ?? 0) : null,
        'print' => $last ? failed_print($last) : null,
        'at' => time(),
    ];
}

/** Like `read_parked`, for the jobs that failed between two answers of `failure_mark`. */
function read_failed(bool $first, ?array $since, ?array $until): array
{
    $describe = fn ($row) => [
        'id' => $row->id,
        'print' => failed_print($row),
        'connection' => (string) $row->connection,
        'queue' => (string) $row->queue,
        'at' => (int) strtotime((string) $row->failed_at),
        'failed' => true,
        'payload' => $row->payload,
    ];

    return read_on($first, function () use ($describe, $since, $until) {
        foreach (failed_portions($since, $until ?? failure_mark()) as $rows) {
            yield array_map($describe, $rows);
        }
    });
}

/**
 * Each job is [[id, print], null or an edit: [offset, length, new bytes in base64]]. Gives how many were queued.
 *
 * `failed_jobs` and a queue share no transaction, so a failed job goes back in three moves: a copy
 * is parked, the row is deleted, the copy is unparked. After a crash, a copy whose row still
 * exists is discarded, and any other is the job.
 */
function requeue_failed(string $connection, array $jobs): int
{
    [$prints, $edits] = [[], []];
    foreach ($jobs as [[$id, $print], $edit]) { // a file may list one id twice, and finds the later
        [$prints[$id], $edits[$id]] = [$print, $edit];
    }
    $found = array_filter(failed_rows(array_keys($prints)), fn ($row) => failed_print($row) === $prints[$row->id]);
    [$store, $byQueue, $copies] = [queue_store($connection), [], []];
    foreach ($found as $row) {
        $byQueue[$row->queue][] = $row;
    }
    foreach ($byQueue as $queue => $rows) {
        $copies += array_combine(array_column($rows, 'id'), $store->stage($queue, $rows));
    }
    $ours = array_flip(forget_failed(array_column($found, 'payload', 'id'))); // someone else may have retried the rest
    $edited = fn ($row, ?array $edit) => $edit
        ? substr_replace($row->payload, base64_decode($edit[2]), $edit[0], $edit[1])
        : null;
    $payload = fn ($id) => isset($ours[$id]) ? $edited($found[$id], $edits[$id]) : false;

    return $store->unpark(array_map(fn ($id, $key) => [$key, $payload($id)], array_keys($copies), $copies));
}
