<?php

// Listing parked and failed jobs, and putting them back on their queues. Nothing is unserialized.
//
// `failed_jobs` and a queue share no transaction, so a failed job goes back in three moves: a copy
// is parked, the row is deleted, the copy is unparked. After a crash, a copy whose row still
// exists is discarded, and any other is the job.

namespace Deploykit\Probe;

const FAILED_COLUMNS = ['id', 'connection', 'queue', 'payload', 'failed_at'];

function require_parked_format($format): void
{
    if ((string) $format !== '1') {
        throw new \RuntimeException('some were parked by a newer deploykit');
    }
}

/** Portions of {key, queue, at, failed, payload}. `failed` is the id of the row that it is a copy of. */
function parked_portions(string $connection): \Generator
{
    return keeps_rows($connection) ? parked_in_rows($connection) : parked_in_redis($connection);
}

function unpark_from(string $connection, array $jobs): int
{
    return keeps_rows($connection) ? unpark_in_rows($connection, $jobs) : unpark_in_redis($connection, $jobs);
}

/** The app's own class, where the framework has wrapped it. Any other display name may hold data. */
function job_class(string $payload): string
{
    $job = json_decode($payload, true);
    $handler = is_string($job['job'] ?? null) ? explode('@', $job['job'])[0] : null;
    $isName = fn ($name) => is_string($name) && preg_match('/^[\w\\\\\x80-\xff]+$/D', $name);
    $class = current(array_filter([$job['data']['commandName'] ?? null, $handler], $isName)) ?: '(unreadable)';
    $shown = $job['displayName'] ?? null;

    return strpos($class, 'Illuminate\\') === 0 && $isName($shown) && strpos($shown, '\\') ? $shown : $class;
}

/** For each connection, rows of [queue, class, count, oldest], or why it could not be read. */
function count_parked(array $arguments): array
{
    return array_map(function (string $connection) use ($arguments) {
        $rows = [];
        try {
            foreach (parked_portions($connection) as $jobs) {
                foreach (array_filter($jobs, fn ($job) => $job['at'] === ($arguments['stamp'] ?? $job['at'])) as $job) {
                    $class = job_class($job['payload']);
                    [, , $count, $oldest] = $rows["$class {$job['queue']}"] ?? [2 => 0, PHP_INT_MAX];
                    $rows["$class {$job['queue']}"] = [$job['queue'], $class, $count + 1, min($oldest, $job['at'])];
                }
            }
        } catch (\Throwable $e) {
            return $e->getMessage();
        }

        return array_values($rows);
    }, $arguments['connections']);
}

/** The next portion of a reading that is kept between questions. An empty one ends it. */
function read_on(bool $first, \Closure $begin): array
{
    static $reading;
    if ($first) {
        $reading = $begin();
    } else {
        ($reading ?? read_was_cut_short())->next();
    }
    $encode = fn ($job) => ['payload' => base64_encode($job['payload']), 'class' => job_class($job['payload'])] + $job;

    return ['now' => time(), 'jobs' => array_map($encode, array_values($reading->current() ?? []))];
}

function read_was_cut_short(): void
{
    throw new \RuntimeException('PHP ended while it was reading');
}

function read_parked(array $arguments): array
{
    return read_on($arguments['first'], function () use ($arguments) {
        foreach (parked_portions($connection = $arguments['connection']) as $jobs) {
            $rows = failed_rows(array_filter(array_column($jobs, 'failed'), 'is_scalar'));
            $spare = array_filter($jobs, fn ($job) => ($rows[$job['failed'] ?? '']->payload ?? null) === $job['payload']);
            $spare && $arguments['tidy'] && unpark_from($connection, array_map(fn ($job) => [$job['key'], false], $spare));
            $jobs = array_map(fn ($job) => ['connection' => $connection, 'failed' => isset($job['failed'])] + $job, array_diff_key($jobs, $spare));
            $jobs = array_filter($jobs, fn ($job) => $job['failed'] ? $arguments['failed'] : $arguments['parked']);
            yield from $jobs ? [$jobs] : [];
        }
    });
}

/** Each job is [key, payload in base64 or null]. */
function unpark(array $arguments): int
{
    return unpark_from($arguments['connection'], array_map(fn ($job) => [$job[0], isset($job[1]) ? base64_decode($job[1]) : null], $arguments['jobs']));
}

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
function failed_portions(int $after, array $until): \Generator
{
    if (! failed_table()) {
        $inTime = fn ($row) => strtotime((string) $row->failed_at) <= $until['at'];
        yield from array_chunk(array_reverse(collect(app('queue.failer')->all())->filter($inTime)->all()), 100);

        return;
    }
    for ($size = 8; $until['id']; [$after, $size] = [end($rows)->id, next_portion(array_column($rows, 'payload'))]) {
        if (! $rows = failed_table()->whereBetween('id', [$after + 1, $until['id']])->orderBy('id')->limit($size)->get(FAILED_COLUMNS)->all()) {
            return;
        }
        yield $rows;
    }
}

function read_failed(array $arguments): array
{
    $describe = fn ($row) => [
        'id' => $row->id,
        'connection' => (string) $row->connection,
        'queue' => (string) $row->queue,
        'at' => (int) strtotime((string) $row->failed_at),
        'failed' => true,
        'payload' => $row->payload,
    ];

    return read_on($arguments['first'], function () use ($describe, $arguments) {
        foreach (failed_portions($arguments['after'], $arguments['until'] ?? failure_mark()) as $rows) {
            yield array_map($describe, $rows);
        }
    });
}

/** Each job is [id, payload in base64 or null]. Gives how many were queued. */
function requeue_failed(array $arguments): int
{
    [$connection, $payloads] = [$arguments['connection'], array_column($arguments['jobs'], 1, 0)];
    [$byQueue, $copies] = [[], []];
    foreach (failed_rows(array_column($arguments['jobs'], 0)) as $row) {
        $byQueue[$row->queue][] = $row;
    }
    foreach ($byQueue as $queue => $rows) {
        $keys = keeps_rows($connection) ? stage_in_rows($connection, $queue, $rows) : stage_in_redis($connection, $queue, $rows);
        $copies += array_combine(array_column($rows, 'id'), $keys);
    }
    $ours = array_flip(forget_failed(array_keys($copies))); // someone else may have retried the rest
    $payload = fn ($id) => isset($ours[$id]) ? (isset($payloads[$id]) ? base64_decode($payloads[$id]) : null) : false;

    return unpark_from($connection, array_map(fn ($id, $key) => [$key, $payload($id)], array_keys($copies), $copies));
}

/** The ids of those that were still there. */
function forget_failed(array $ids): array
{
    if (! $table = failed_table()) {
        return array_filter($ids, [app('queue.failer'), 'forget']);
    }

    return in_transaction($table->getConnection(), true, PARK_LOCK_SECONDS, function () use ($ids) {
        $found = failed_table()->whereIn('id', $ids)->lockForUpdate()->pluck('id')->all();
        failed_table()->whereIn('id', $found)->delete();

        return $found;
    });
}
