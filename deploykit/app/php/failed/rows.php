<?php

// Reading and deleting failed jobs, in a table or wherever else the app keeps them.

namespace Deploykit\Probe;

use Illuminate\Database\Query\Builder;

const FAILED_COLUMNS = ['id', 'connection', 'queue', 'payload', 'failed_at'];
const FAILED_AT_ONCE = 2000; // judging a portion can take round trips

/** Null where failed jobs are not kept in a table. */
function failed_table(): ?Builder
{
    $config = config('queue.failed');
    if (! preg_match('/Database(Uuid)?FailedJobProvider$/', get_class(app('queue.failer')))) {
        return null;
    }

    return app('db')->connection($config['database'] ?? null)->table($config['table'])->useWritePdo();
}

/** Those that exist, by id. */
function failed_rows(array $ids): array
{
    $table = $ids ? failed_table() : null;
    $rows = $table
        ? $table->whereIn('id', $ids)->orderBy('id')->get(FAILED_COLUMNS)->all()
        : array_map([app('queue.failer'), 'find'], $ids);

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
    if (! $until['id']) {
        return;
    }
    $recent = failed_since($since);
    [$after, $size] = [-1, 8];
    while (true) {
        $next = $recent()->whereBetween('id', [$after + 1, $until['id']])->orderBy('id')->limit($size);
        if (! $rows = $next->get(FAILED_COLUMNS)->all()) {
            return;
        }
        yield $rows;
        [$after, $size] = [end($rows)->id, next_portion(array_column($rows, 'payload'), FAILED_AT_ONCE)];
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

    return fn () => failed_table()->where(
        fn ($later) => $later->where('id', '>', $mark['id'])
            ->orWhere('failed_at', '>=', date('Y-m-d H:i:s', $mark['at']))
    );
}

/** Tells a failed job from another that gets its id after a TRUNCATE. */
function failed_print(object $row): int
{
    return crc32($row->payload);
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
