<?php

// Listing failed jobs, and putting them back on their queues by way of the parked ones.
//
// `failed_jobs` and a queue share no transaction, so a failed job goes back in three moves: a copy
// is parked, the row is deleted, the copy is unparked. After a crash, a copy whose row still
// exists is discarded, and any other is the job.

namespace Deploykit\Probe;

const FAILED_COLUMNS = ['id', 'connection', 'queue', 'payload', 'failed_at'];

/** Null where failed jobs are not kept in a table. */
function failed_table()
{
    $config = config('queue.failed');
    $inTable = preg_match('/Database(Uuid)?FailedJobProvider$/', get_class(app('queue.failer')));

    return $inTable ? app('db')->connection($config['database'] ?? null)->table($config['table'])->useWritePdo() : null;
}

/** Those that exist, by id. */
function failed_rows(array $ids): array
{
    $table = $ids ? failed_table() : null;
    $rows = $table ? $table->whereIn('id', $ids)->orderBy('id')->get(FAILED_COLUMNS)->all() : array_map([app('queue.failer'), 'find'], $ids);

    return array_column(array_filter($rows), null, 'id');
}

/** Oldest first, up to a `failure_mark`, so that none is retried twice in one reading. */
function failed_portions(?array $since, array $until): \Generator
{
    if (! failed_table()) {
        $inTime = fn ($row) => strtotime((string) $row->failed_at) <= $until['at'];
        yield from array_chunk(array_reverse(collect(app('queue.failer')->all())->filter($inTime)->all()), 100);

        return;
    }
    $recent = $until['id'] ? failed_since($since) : null;
    for ([$after, $size] = [-1, 8]; $recent; [$after, $size] = [end($rows)->id, next_portion(array_column($rows, 'payload'))]) {
        if (! $rows = $recent()->whereBetween('id', [$after + 1, $until['id']])->orderBy('id')->limit($size)->get(FAILED_COLUMNS)->all()) {
            return;
        }
        yield $rows;
    }
}

/** Starts a query for the rows after a `failure_mark`. Once its own row is gone, ids may have started over. */
function failed_since(?array $mark): \Closure
{
    if (empty($mark['id'])) {
        return fn () => failed_table();
    }
    $row = failed_table()->find($mark['id'], ['payload']);
    if ($row && failed_print($row) === $mark['print']) {
        return fn () => failed_table()->where('id', '>', $mark['id']);
    }

    return fn () => failed_table()->where(fn ($later) => $later->where('id', '>', $mark['id'])->orWhere('failed_at', '>=', date('Y-m-d H:i:s', $mark['at'])));
}

/** Tells a failed job from another that gets its id after a TRUNCATE. */
function failed_print(object $row): int
{
    return crc32($row->payload);
}

function read_failed(array $arguments): array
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

    return read_on($arguments['first'], function () use ($describe, $arguments) {
        foreach (failed_portions($arguments['since'], $arguments['until'] ?? failure_mark()) as $rows) {
            yield array_map($describe, $rows);
        }
    });
}

/** Each job is [[id, print], payload in base64 or null]. Gives how many were queued. */
function requeue_failed(array $arguments): int
{
    [$connection, $jobs] = [$arguments['connection'], $arguments['jobs']];
    [$prints, $payloads] = [[], []];
    foreach ($jobs as [[$id, $print], $payload]) { // a file may list one id twice, and finds the later
        [$prints[$id], $payloads[$id]] = [$print, $payload];
    }
    $found = array_filter(failed_rows(array_keys($prints)), fn ($row) => failed_print($row) === $prints[$row->id]);
    [$byQueue, $copies] = [[], []];
    foreach ($found as $row) {
        $byQueue[$row->queue][] = $row;
    }
    foreach ($byQueue as $queue => $rows) {
        $keys = keeps_rows($connection) ? stage_in_rows($connection, $queue, $rows) : stage_in_redis($connection, $queue, $rows);
        $copies += array_combine(array_column($rows, 'id'), $keys);
    }
    $ours = array_flip(forget_failed(array_column($found, 'payload', 'id'))); // someone else may have retried the rest
    $payload = fn ($id) => isset($ours[$id]) ? (isset($payloads[$id]) ? base64_decode($payloads[$id]) : null) : false;

    return unpark_from($connection, array_map(fn ($id, $key) => [$key, $payload($id)], array_keys($copies), $copies));
}

/** Takes their payloads by id. Gives the ids of those that were still there. */
function forget_failed(array $payloads): array
{
    if (! $table = failed_table()) {
        return array_filter(array_keys($payloads), [app('queue.failer'), 'forget']);
    }

    return in_transaction($table->getConnection(), true, PARK_LOCK_SECONDS, function () use ($payloads) {
        $found = array_keys(lock_unchanged(failed_table(), 'payload', $payloads));
        failed_table()->whereIn('id', $found)->delete();

        return $found;
    });
}

/** What sets the jobs that fail from now on apart from those that have. */
function failure_mark(): array
{
    $table = failed_table();
    $last = $table ? unless_error(NO_TABLE, null, fn () => $table->orderByDesc('id')->first(['id', 'payload'])) : null;

    return ['id' => $table ? (int) ($last->id ?? 0) : null, 'print' => $last ? failed_print($last) : null, 'at' => time()];
}
