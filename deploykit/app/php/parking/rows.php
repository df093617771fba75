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
    [$after, $size] = [-1, 8];
    while (true) {
        $read = fn ($table) => $narrow($table())->where('id', '>', $after)->orderBy('id')->limit($size)->get()->all();
        if (! $rows = unless_error(NO_TABLE, [], fn () => on_jobs($connection, false, PARK_LOCK_SECONDS, $read))) {
            return;
        }
        yield $rows;
        [$after, $size] = [end($rows)->id, next_portion(array_column($rows, 'payload'), $most)];
    }
}

function row_portions(string $connection, string $queue, bool $onlyReserved): \Generator
{
    $lapsed = time() - (config('queue.connections')[$connection]['retry_after'] ?? 60);
    $park = fn (array $chosen, int $stamp) => park_rows($connection, $queue, $chosen, $stamp, $lapsed);
    $narrow = fn ($rows) => ($onlyReserved ? $rows->whereNotNull('reserved_at') : $rows)->where('queue', $queue);
    $describe = fn ($row) => [
        'id' => $row->id,
        'payload' => $row->payload,
        'due' => (int) $row->available_at,
        'held' => (int) $row->reserved_at > $lapsed,
    ];
    foreach (rows_by_id($connection, $narrow, PARKED_AT_ONCE) as $rows) {
        yield [array_map($describe, $rows), $park];
    }
}

/**
 * Parks those that are unchanged, and that no worker holds.
 *
 * @param int|float $lapsed A reservation from this time or before has expired.
 */
function park_rows(string $connection, string $queue, array $jobs, int $stamp, $lapsed): void
{
    on_jobs($connection, true, PARK_LOCK_SECONDS, fn ($table) => only_by_id($table())
        ->whereIntegerInRaw('id', array_keys(lock_unchanged($table(), 'payload', array_column($jobs, 'payload', 'id'))))
        ->where('queue', $queue)
        ->where(fn ($free) => $free->whereNull('reserved_at')->orWhere('reserved_at', '<=', $lapsed))
        ->update(['queue' => parked_queue($queue, $stamp), 'reserved_at' => null]));
}

function parked_in_rows(string $connection): \Generator
{
    $describe = function ($row) {
        $fields = explode(':', substr($row->queue, strlen(PARKED_QUEUE)), 4);
        [$format, $at, $failed, $queue] = $fields + ['', '', '', ''];
        require_parked_format($format);

        return [
            'key' => [$queue, $row->id, $row->queue],
            'queue' => $queue,
            'at' => (int) $at,
            'failed' => $failed === '' ? null : $failed,
            'payload' => $row->payload,
        ];
    };
    foreach (rows_by_id($connection, fn ($rows) => $rows->where('queue', 'like', PARKED_QUEUE.'%')) as $rows) {
        yield array_map($describe, $rows);
    }
}

/** Like `stage_in_redis`. */
function stage_in_rows(string $connection, string $queue, array $rows): array
{
    [$queue, $now, $payloads] = [app('queue')->connection($connection)->getQueue($queue), time(), []];
    foreach ($rows as $row) {
        $payloads[parked_queue($queue, $now, (string) $row->id)] = $row->payload;
    }
    $copy = fn ($parked, $payload) => [
        'queue' => $parked,
        'payload' => $payload,
        'attempts' => 0,
        'available_at' => $now,
        'created_at' => $now,
    ];
    $ids = on_jobs($connection, true, PARK_LOCK_SECONDS, function ($table) use ($payloads, $copy) {
        $first = $table()->insertGetId($copy(key($payloads), current($payloads))); // the others' ids are higher
        foreach (per_statement(array_slice($payloads, 1)) as $part) {
            $table()->insert(array_map($copy, array_keys($part), $part));
        }
        $copies = $table()->where('id', '>=', $first)->whereIn('queue', array_keys($payloads));

        return $copies->pluck('id', 'queue')->all();
    });

    return array_map(fn ($parked) => [$queue, $ids[$parked], $parked], array_keys($payloads));
}

/** Like `unpark_in_redis`. */
function unpark_in_rows(string $connection, array $jobs, bool $afresh): int
{
    return on_jobs($connection, true, PARK_LOCK_SECONDS, function ($table) use ($jobs, $afresh) {
        $stillParked = lock_unchanged($table(), 'queue', array_column(array_column($jobs, 0), 2, 1));
        [$byQueue, $payloads] = [[], []];
        foreach (array_filter($jobs, fn ($job) => isset($stillParked[$job[0][1]])) as [[$queue, $id], $payload]) {
            if ($payload === false) {
                $table()->delete($id);
            } else {
                $byQueue[$queue][] = $id;
                $payloads[$id] = $payload;
            }
        }
        set_each($table(), 'payload', array_filter($payloads, 'is_string'));
        foreach ($byQueue as $queue => $ids) {
            $back = ['queue' => (string) $queue] + ($afresh ? ['attempts' => 0] : []);
            only_by_id($table())->whereIntegerInRaw('id', $ids)->update($back);
        }

        return count($payloads);
    });
}
