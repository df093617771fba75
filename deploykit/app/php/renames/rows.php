<?php

// The jobs and the batches in tables, for a walk.

namespace Deploykit\Probe;

/** A worker deletes its row by id, so a reserved one may change too. */
function jobs_in_table(string $connection, array $sieve, object $met, bool $reading): \Generator
{
    $config = config('queue.connections')[$connection];
    $db = app('db')->connection($config['connection'] ?? null);
    $jobs = fn () => $db->table($config['table'])->useWritePdo()->where('queue', 'not like', OWN_QUEUES.'%');
    $known = $met->rows[$connection] ??= (object) ['wasKept' => [], 'witnesses' => []];
    $ids = yield from $reading ? unread_ids($jobs, $known) : ids_that_may_change($jobs, $known);
    foreach (column_in_pages($jobs, 'payload', $ids) as [$payloads, $replace]) {
        $kept = array_filter($payloads, fn ($job) => is_kept($job, $sieve));
        foreach ($reading ? array_keys($payloads) : [] as $id) {
            $known->wasKept[$id] = isset($kept[$id]);
        }
        $read = fn () => $jobs()->whereIn('id', array_keys($kept))->pluck('queue', 'id')->all();
        $queues = $reading && $kept ? read_table($db, $read) : [];
        yield ['job', $kept, $replace, array_map(fn ($queue) => "$connection:$queue", $queues)];
    }
}

function batches_in_table(array $sieve, ?array $ids = null): \Generator
{
    if (config('queue.batching.driver', 'database') !== 'database') {
        return;
    }
    $db = app('db')->connection(config('queue.batching.database'));
    $batches = fn () => $db->table(config('queue.batching.table', 'job_batches'))->useWritePdo()
        ->where(fn ($open) => $open->whereNull('finished_at')->orWhere('pending_jobs', '>', 0));
    [$decode, $encode] = $db->getDriverName() === 'pgsql' ? ['base64_decode', 'base64_encode'] : ['strval', 'strval'];
    $ids = $ids ?? (yield from all_ids($batches));
    foreach (column_in_pages($batches, 'options', $ids) as [$options, $replace]) {
        $kept = array_filter(array_map($decode, $options), fn ($it) => is_kept($it, $sieve));
        yield ['batch', $kept, fn (array $new) => $replace(array_map($encode, $new))];
    }
}

/** Pages of those rows that are still there, as [bytes by id, a function that takes new bytes by id]. */
function column_in_pages(\Closure $rows, string $column, array $ids): \Generator
{
    [$db, $ids] = [$rows()->getConnection(), array_values($ids)];
    $replace = function (array $old, array $new) use ($rows, $column): void {
        $unchanged = lock_unchanged($rows(), $column, array_intersect_key($old, $new));
        set_each($rows(), $column, array_intersect_key($new, $unchanged));
    };
    [$at, $size] = [0, 4];
    while ($some = array_slice($ids, $at, $size)) {
        $read = fn () => $rows()->whereIn('id', $some)->pluck($column, 'id')->all();
        $old = array_map('strval', read_table($db, $read));
        yield [$old, fn (array $new) => in_transaction($db, true, 5, fn () => $replace($old, $new))];
        [$at, $size] = [$at + $size, next_portion($old)];
    }
}
