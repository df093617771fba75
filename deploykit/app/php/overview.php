<?php

// Counts of each queue and of the failed jobs. The stores count; no more than a few jobs are read.

namespace Deploykit\Probe;

use Illuminate\Support\Facades\Date;

const OVERVIEW_LOCK_SECONDS = 2;

/** A row for each queue that holds jobs, in the place where a connection keeps them. */
function queue_counts(array $arguments): array
{
    $name = $arguments['connection'];
    $inRedis = config('queue.connections')[$name]['driver'] === 'redis';
    $rows = $inRedis ? redis_queue_counts($name, $arguments['queues']) : table_queue_counts($name);

    return array_values(array_filter($rows, fn ($row) => $row['pending'] + $row['delayed'] + $row['reserved']));
}

function redis_queue_counts(string $connection, array $known): array
{
    // `a:delayed` is either part of the queue `a`, or a queue itself. Its type tells.
    $script = <<<'LUA'
        local function is(n, kind) return redis.call('type', KEYS[n]).ok == kind end
        local head = is(1, 'list') and redis.call('lindex', KEYS[1], 0) or ''
        if head == '1' and KEYS[1]:sub(-7) == ':notify' then head = '' end
        return {
          head ~= '' and redis.call('llen', KEYS[1]) or 0,
          is(2, 'zset') and redis.call('zcard', KEYS[2]) or 0,
          is(3, 'zset') and redis.call('zcard', KEYS[3]) or 0,
          is(3, 'zset') and redis.call('zcount', KEYS[3], '-inf', ARGV[1]) or 0,
          head,
        }
        LUA;
    $rows = [];
    foreach (queue_keys($connection, $known) as $key) {
        $count = fn () => lua(queue_connection($connection), $script, [$key, "$key:delayed", "$key:reserved"], [time()]);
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

    return read_jobs(['connection' => $connection], [], function ($jobs) use ($columns, $now) {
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

/** A payload with nothing left in it but what names its class. */
function job_names($job): string
{
    return (string) json_encode(['displayName' => $job['displayName'] ?? null, 'data' => ['commandName' => $job['data']['commandName'] ?? null]]);
}

/** How many jobs have failed since a time, and the latest few. Null if the app keeps none that we can read. */
function failures_since(array $arguments): ?array
{
    $failer = app('queue.failer');
    $since = Date::createFromTimestamp($arguments['since'])->setTimezone(date_default_timezone_get())->format('Y-m-d H:i:s');
    $answer = fn (int $count, array $rows) => ['count' => $count, 'latest' => array_map(fn ($row) => [
        'queue' => "$row->connection:$row->queue",
        'names' => job_names(json_decode($row->payload, true)),
        'ago' => max(0, time() - strtotime($row->failed_at)),
    ], $rows)];

    if ($failer instanceof \Illuminate\Queue\Failed\FileFailedJobProvider) {
        $rows = array_values(array_filter($failer->all(), fn ($row) => $row->failed_at >= $since));

        return $answer(count($rows), array_slice($rows, 0, $arguments['latest']));
    }
    if (! method_exists($failer, 'getTable')) {
        return null;
    }
    $failed = fn () => (fn () => $this->getTable())->call($failer)->where('failed_at', '>=', $since);
    $read = fn () => $answer($failed()->count(), $failed()->orderByDesc('id')->limit($arguments['latest'])->get(['connection', 'queue', 'payload', 'failed_at'])->all());

    return unless_error(NO_TABLE, null, fn () => in_transaction($failed()->getConnection(), false, OVERVIEW_LOCK_SECONDS, $read));
}
