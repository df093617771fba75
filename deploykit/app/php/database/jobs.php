<?php

// Reading the rows of a table of jobs, a page at a time.

namespace Deploykit\Probe;

use Illuminate\Database\Query\Builder;

const READ_SECONDS = 20;
const OWN_QUEUES = 'deploykit:'; // commit records and parked jobs

/**
 * Gives `$read` a function that starts a query on the app's own jobs.
 *
 * @param mixed $none What to give if the table is not there.
 * @return mixed
 */
function read_jobs(string $connection, $none, \Closure $read, int $seconds = READ_SECONDS)
{
    $work = fn ($table) => $read(fn () => $table()->where('queue', 'not like', OWN_QUEUES.'%'));

    return unless_error(NO_TABLE, $none, fn () => on_jobs($connection, false, $seconds, $work));
}

/** The highest id whose row still has its print, or -1. No id up to it has gone to another job. */
function standing_witness(\Closure $jobs, ?array $witnesses): ?int
{
    if ($witnesses === null) {
        return null;
    }
    $prints = array_column($witnesses, 1, 0);
    foreach ($jobs()->whereIntegerInRaw('id', array_keys($prints))->orderByDesc('id')->pluck('id') as $id) {
        if (($row = $jobs()->find($id)) && row_print($row) === $prints[$id]) {
            return (int) $id;
        }
    }

    return -1;
}

function row_print(object $row): int
{
    return crc32($row->created_at.$row->payload);
}

/** The first ids in the ranges, and whether they have used up `$limit` or `$bytes`. */
function page_of_ids(\Closure $jobs, array $chunks, int $limit, int $bytes): array
{
    $inSqlite = $jobs()->getConnection()->getDriverName() === 'sqlite';
    $size = $inSqlite ? 'length(cast(payload as blob))' : 'octet_length(payload)';
    $between = fn (int $low, int $high) => "id between $low and $high";
    $ids = [];
    foreach ($chunks as $ranges) {
        $any = implode(' or ', array_map(fn ($range) => $between(...$range), $ranges));
        $where = $between($ranges[0][0], end($ranges)[1])." and ($any)";
        // Measuring a payload means reading it, so few are measured beyond the end of the page.
        for ([$after, $step] = [-1, 16];; $step = min($step * 4, 1024)) {
            $next = $jobs()->whereRaw("$where and id > $after")->orderBy('id')->limit($step);
            $rows = $next->selectRaw("id, $size as size")->get();
            foreach ($rows as $row) {
                $ids[] = $after = (int) $row->id;
                if (($bytes -= $row->size) <= 0 || count($ids) >= $limit) {
                    return [$ids, true];
                }
            }
            if (count($rows) < $step) {
                break;
            }
        }
    }

    return [$ids, false];
}

/** Each as [id, print, queue, state, attempts, payload], with a number for one that is kept back. */
function job_rows(Builder $query, ?Sieve $sieve): array
{
    $rows = $query->orderBy('id')->get()->all();
    $sound = $sieve ? $sieve->numbers(array_map(fn ($row) => (string) $row->payload, $rows)) : [];
    $stored = fn (string $job) => preg_match('//u', $job) ? $job : [base64_encode($job)]; // text compresses better

    return array_map(fn ($row, int $at) => [
        (int) $row->id,
        row_print($row),
        (string) $row->queue,
        $row->reserved_at !== null ? 'reserved' : ($row->available_at > time() ? 'delayed' : 'pending'),
        (int) $row->attempts,
        $sound[$at] ?? $stored((string) $row->payload),
    ], $rows, array_keys($rows));
}
