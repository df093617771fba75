<?php

// Counting each queue's jobs. The stores count, so that only the first job of each is read.

namespace Deploykit\Probe;

const OVERVIEW_LOCK_SECONDS = 2;

function redis_queue_counts(string $connection, array $known): array
{
    $rows = [];
    foreach (queue_keys($connection, $known) as $key) {
        $keys = [$key, "$key:delayed", "$key:reserved"];
        $count = fn () => lua(queue_connection($connection), 'queues/counts.lua', $keys, [time()]);
        // No worker can take a job from a queue whose keys are on several nodes.
        [$pending, $delayed, $reserved, $overdue, $head] = unless_error('/slot/i', [0, 0, 0, 0, ''], $count);
        $job = json_decode($head, true);
        $made = $job['createdAt'] ?? $job['pushedAt'] ?? null;
        $rows[] = compact('pending', 'delayed', 'reserved', 'overdue') + [
            'queue' => (string) substr($key, strlen('queues:')),
            'waited' => is_numeric($made) ? max(0, time() - (int) $made - (int) ($job['delay'] ?? 0)) : null,
            'names' => $pending ? job_names($job) : null,
        ];
    }

    return $rows;
}

/** Without the connection's prefix. The known queues are there even if SCAN is forbidden. */
function queue_keys(string $connection, array $known): array
{
    $redis = queue_connection($connection);
    $prefix = redis_server($redis ?? 'default')['prefix'];
    $keys = array_map(fn ($queue) => queue_key($connection, $queue), $known);
    $search = fn ($node) => unless_denied(fn () => scan($node, starting($prefix.'queues:')), []);
    foreach (with_redis($redis, fn ($client) => array_merge(...array_map($search, redis_nodes($client)))) as $found) {
        $key = substr($found, strlen($prefix));
        array_push($keys, $key, preg_replace('/^(queues:.*):(delayed|reserved|notify)$/s', '$1', $key));
    }

    return array_unique($keys);
}

function table_queue_counts(string $connection): array
{
    $now = time();
    $expired = $now - (int) (config('queue.connections')[$connection]['retry_after'] ?? 60);
    $ready = "reserved_at is null and available_at <= $now";
    $columns = "count(*) as jobs, count(reserved_at) as held, count(case when $ready then 1 end) as ready,"
        ." count(case when reserved_at <= $expired then 1 end) as late, min(case when $ready then id end) as head";

    return read_jobs($connection, [], function ($jobs) use ($columns, $now) {
        $groups = $jobs()->select('queue')->selectRaw($columns)->groupBy('queue')->get();
        $heads = $jobs()->whereIntegerInRaw('id', $groups->pluck('head')->filter()->all())->get()->keyBy('id');

        return $groups->map(function ($group) use ($heads, $now) {
            $head = $heads[$group->head ?? -1] ?? null;

            return [
                'queue' => (string) $group->queue,
                'pending' => (int) $group->ready,
                'delayed' => $group->jobs - $group->held - $group->ready,
                'reserved' => (int) $group->held,
                'overdue' => (int) $group->late,
                'waited' => $head ? $now - $head->available_at : null,
                'names' => $head ? job_names(json_decode($head->payload, true)) : null,
            ];
        })->all();
    }, OVERVIEW_LOCK_SECONDS);
}
