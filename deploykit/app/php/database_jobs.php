<?php

// Reading a table of jobs. A table that is not there has none.

namespace Deploykit\Probe;

const READ_SECONDS = 20;
const OWN_QUEUES = 'deploykit:'; // commit records and parked jobs

function read_jobs(array $arguments, $none, \Closure $read, int $seconds = READ_SECONDS)
{
    $work = fn ($table) => $read(fn () => $table()->where('queue', 'not like', OWN_QUEUES.'%'));

    return unless_error(NO_TABLE, $none, fn () => on_jobs($arguments['connection'], false, $seconds, $work));
}

function has_table(array $arguments): bool
{
    return read_jobs($arguments, false, fn ($jobs) => is_bool($jobs()->exists()));
}

function count_rows(array $arguments): int
{
    return read_jobs($arguments, 0, fn ($jobs) => $jobs()->count());
}

/** A table that is locked may hold anything. */
function has_rows(array $arguments): bool
{
    return unless_error(LOCKED, true, fn () => read_jobs($arguments, false, fn ($jobs) => $jobs()->exists(), 2));
}

/** Whether a worker of these queues may be in a job. */
function any_row_reserved(array $arguments): bool
{
    $queues = array_map([app('queue')->connection($arguments['connection']), 'getQueue'], $arguments['queues']);
    $any = fn ($jobs) => $jobs()->whereIn('queue', $queues)->whereNotNull('reserved_at')->exists();

    return unless_error(LOCKED, true, fn () => read_jobs($arguments, false, $any, 1));
}

/**
 * A page of the rows whose ids are in `ranges`, which are inclusive and in order.
 *
 * `witnesses` are rows that were read before, as [id, print], lowest first. `floor` is the highest
 * of them that is still there; every id above it is read, whatever `ranges` says.
 */
function unread_rows(array $arguments): array
{
    return read_jobs($arguments, ['floor' => -1, 'rows' => [], 'full' => false], function ($jobs) use ($arguments) {
        $ranges = $arguments['ranges'];
        if (($floor = standing_witness($jobs, $arguments['witnesses'])) !== null) {
            $ranges = array_filter($ranges, fn ($range) => $range[0] <= $floor);
        }
        $chunks = array_merge(array_chunk($ranges, 200), $floor === null ? [] : [[[$floor + 1, PHP_INT_MAX]]]);
        [$ids, $full] = page_of_ids($jobs, $chunks, $arguments['limit'], $arguments['bytes']);

        return ['floor' => $floor, 'full' => $full, 'rows' => job_rows($jobs()->whereIntegerInRaw('id', $ids))];
    });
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
    $size = $jobs()->getConnection()->getDriverName() === 'sqlite' ? 'length(cast(payload as blob))' : 'octet_length(payload)';
    $between = fn (int $low, int $high) => "id between $low and $high";
    $ids = [];
    foreach ($chunks as $ranges) {
        $any = implode(' or ', array_map(fn ($range) => $between(...$range), $ranges));
        $where = $between($ranges[0][0], end($ranges)[1])." and ($any)";
        // Measuring a payload means reading it, so few are measured beyond the end of the page.
        for ([$after, $step] = [-1, 16]; ; $step = min($step * 4, 1024)) {
            $rows = $jobs()->whereRaw("$where and id > $after")->orderBy('id')->limit($step)->selectRaw("id, $size as size")->get();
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

/** Each as [id, print, queue, state, attempts, payload]. Text compresses far better than base64. */
function job_rows($query): array
{
    return array_map(fn ($row) => [
        (int) $row->id,
        row_print($row),
        (string) $row->queue,
        $row->reserved_at !== null ? 'reserved' : ($row->available_at > time() ? 'delayed' : 'pending'),
        (int) $row->attempts,
        preg_match('//u', $row->payload) ? $row->payload : [base64_encode($row->payload)],
    ], $query->orderBy('id')->get()->all());
}

/** As a queue that cannot be read counts them itself. */
function queue_size(array $arguments): int
{
    return (int) array_sum(array_map([app('queue')->connection($arguments['connection']), 'size'], $arguments['queues']));
}
