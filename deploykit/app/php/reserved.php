<?php

// The jobs that workers hold, and whether one has taken another, whoever those workers are.

namespace Deploykit\Probe;

const RESERVED_PER_QUEUE = 200; // the newest; more than that are those of dead workers

/**
 * Looks at `queues`, a list of names for each connection. A table needs none: all of it is seen.
 *
 * Given `next`, as the last look gave it, it also says on which queues that job has been taken.
 * Null if a table is locked, or has gone since, as while SQLite rebuilds it.
 */
function reserved_jobs(array $arguments): ?array
{
    $look = ['reserved' => [], 'waiting' => [], 'next' => [], 'taken' => []];
    foreach ($arguments['queues'] as $connection => $queues) {
        $read = __NAMESPACE__.(keeps_rows($connection) ? '\reserved_in_table' : '\reserved_in_redis');
        $found = unless_error(LOCKED, null, fn () => $read($connection, $queues, $arguments['next']));
        if ($found === null) {
            return null;
        }
        $look = array_merge_recursive($look, $found);
    }

    return ['waiting' => (object) $look['waiting'], 'next' => (object) $look['next']] + $look;
}

function reserved_in_redis(string $connection, array $queues, ?array $next): array
{
    $script = <<<'LUA'
        local function is(n, kind) return redis.call('type', KEYS[n]).ok == kind end
        local head = ARGV[2] == '1' and is(1, 'list') and redis.call('lindex', KEYS[1], 0)
        local held = is(2, 'zset') and redis.call('zrange', KEYS[2], -ARGV[1], -1, 'withscores')
        local waiting = (is(1, 'list') and redis.call('llen', KEYS[1]) or 0) + (is(3, 'zset') and redis.call('zcard', KEYS[3]) or 0)
        return {head and redis.sha1hex(head) or '', held or {}, waiting}
        LUA;
    $look = [];
    foreach (array_unique(array_map(fn ($queue) => queue_key($connection, $queue), $queues)) as $key) {
        $label = "$connection:".substr($key, strlen('queues:'));
        $read = fn () => lua(queue_connection($connection), $script, [$key, "$key:reserved", "$key:delayed"], [RESERVED_PER_QUEUE, (int) ($next !== null)]);
        // No worker can take a job from a queue whose keys are on several nodes.
        [$head, $held, $look['waiting'][$label]] = unless_error('/slot/i', ['', [], 0], $read);
        foreach (array_chunk($held, 2) as [$payload, $expires]) {
            $look['reserved'][] = reservation($label, $payload, (int) $expires);
        }
        if ($head !== '') {
            $look['next'][$label] = $head;
        }
        if ($head !== ($next[$label] ?? $head)) {
            $look['taken'][] = $label;
        }
    }

    return $look;
}

function reserved_in_table(string $connection, array $queues, ?array $next): ?array
{
    $retryAfter = (int) (config('queue.connections')[$connection]['retry_after'] ?? 60);

    return read_jobs(['connection' => $connection], $next ? null : [], function ($jobs) use ($connection, $next, $retryAfter) {
        $look = [];
        foreach ($jobs()->whereNotNull('reserved_at')->orderByDesc('reserved_at')->limit(5 * RESERVED_PER_QUEUE)->get() as $row) {
            $look['reserved'][] = reservation("$connection:$row->queue", $row->payload, $row->reserved_at + $retryAfter);
        }
        $columns = 'count(*) as jobs, min(case when available_at <= '.time().' then id end) as head';
        foreach ($next === null ? [] : $jobs()->whereNull('reserved_at')->select('queue')->selectRaw($columns)->groupBy('queue')->get() as $row) {
            $look['waiting']["$connection:$row->queue"] = (int) $row->jobs;
            if ($row->head !== null) {
                $look['next']["$connection:$row->queue"] = (string) $row->head;
            }
        }
        foreach ($next ?? [] as $label => $id) {
            if (strpos($label, "$connection:") === 0 && ! $jobs()->whereNull('reserved_at')->where('id', (int) $id)->exists()) {
                $look['taken'][] = $label;
            }
        }

        return $look;
    }, 1);
}

function reservation(string $queue, string $payload, int $expires): array
{
    $job = json_decode($payload, true, 1 << 16);
    $uuid = $job['uuid'] ?? null;

    return [
        'queue' => $queue,
        'id' => is_string($uuid) && preg_match('/^[0-9a-f-]{36}$/D', $uuid) ? $uuid : substr(sha1($payload), 0, 12),
        'names' => job_names($job),
        'expires' => $expires,
        'seconds_left' => $expires - time(),
    ];
}
