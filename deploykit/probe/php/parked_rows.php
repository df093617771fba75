<?php

// Parked jobs in a table. A row stays where it is, and only its queue changes, to
// `deploykit:parked:FORMAT:TIME:FAILED:QUEUE`, which no worker names.

namespace Deploykit\Probe;

const PARKED_QUEUE = 'deploykit:parked:';
const PARK_LOCK_SECONDS = 4;

function parked_queue(string $queue, int $stamp, string $failed = ''): string
{
    return PARKED_QUEUE."1:$stamp:$failed:$queue";
}

/** Portions of the rows that `$narrow` leaves, by id, each read in a transaction of its own. */
function rows_by_id(string $connection, \Closure $narrow, int $most = 500): \Generator
{
    for ([$after, $size] = [-1, 8]; ; [$after, $size] = [end($rows)->id, next_portion(array_column($rows, 'payload'), $most)]) {
        $read = fn ($table) => $narrow($table())->where('id', '>', $after)->orderBy('id')->limit($size)->get()->all();
        if (! $rows = unless_error(NO_TABLE, [], fn () => on_jobs($connection, false, PARK_LOCK_SECONDS, $read))) {
            return;
        }
        yield $rows;
    }
}

function row_portions(string $connection, string $queue, bool $onlyReserved): \Generator
{
    $lapsed = time() - (config('queue.connections')[$connection]['retry_after'] ?? 60);
    $park = fn (array $chosen, int $stamp) => on_jobs($connection, true, PARK_LOCK_SECONDS, fn ($table) => $table()
        ->whereIntegerInRaw('id', array_column($chosen, 'id'))
        ->where('queue', $queue)
        ->where(fn ($free) => $free->whereNull('reserved_at')->orWhere('reserved_at', '<=', $lapsed))
        ->update(['queue' => parked_queue($queue, $stamp), 'reserved_at' => null]));
    $narrow = fn ($rows) => ($onlyReserved ? $rows->whereNotNull('reserved_at') : $rows)->where('queue', $queue);
    $describe = fn ($row) => ['id' => $row->id, 'payload' => $row->payload, 'due' => (int) $row->available_at, 'held' => (int) $row->reserved_at > $lapsed];
    foreach (rows_by_id($connection, $narrow, PARKED_AT_ONCE) as $rows) {
        yield [array_map($describe, $rows), $park];
    }
}

function parked_in_rows(string $connection): \Generator
{
    $describe = function ($row) {
        [$format, $at, $failed, $queue] = explode(':', substr($row->queue, strlen(PARKED_QUEUE)), 4) + ['', '', '', ''];
        require_parked_format($format);

        return ['key' => [$queue, $row->id, $row->queue], 'queue' => $queue, 'at' => (int) $at, 'failed' => $failed === '' ? null : $failed, 'payload' => $row->payload];
    };
    foreach (rows_by_id($connection, fn ($rows) => $rows->where('queue', 'like', PARKED_QUEUE.'%')) as $rows) {
        yield array_map($describe, $rows);
    }
}

/** Like `stage_in_redis`. */
function stage_in_rows(string $connection, string $queue, array $rows): array
{
    $queue = app('queue')->connection($connection)->getQueue($queue);

    return on_jobs($connection, true, PARK_LOCK_SECONDS, fn ($table) => array_map(function ($row) use ($table, $queue) {
        $parked = parked_queue($queue, $now = time(), (string) $row->id);
        $new = ['queue' => $parked, 'payload' => $row->payload, 'attempts' => 0, 'available_at' => $now, 'created_at' => $now];

        return [$queue, $table()->insertGetId($new), $parked];
    }, $rows));
}

/** Like `unpark_in_redis`. */
function unpark_in_rows(string $connection, array $jobs): int
{
    return on_jobs($connection, true, PARK_LOCK_SECONDS, function ($table) use ($jobs) {
        $moved = 0;
        foreach ($jobs as [[$queue, $id, $parked], $payload]) {
            $row = $table()->where('id', $id)->where('queue', $parked);
            if ($payload === false) {
                $row->delete();
            } else {
                $moved += $row->update(['queue' => $queue] + ($payload === null ? [] : ['payload' => $payload]));
            }
        }

        return $moved;
    });
}
