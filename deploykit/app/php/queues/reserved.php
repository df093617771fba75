<?php

// The jobs that workers hold, and whether one has taken another, whoever those workers are.

namespace Deploykit\Probe;

const RESERVED_PER_QUEUE = 200; // the newest; more than that are those of dead workers

function reserved_in_redis(string $connection, array $queues, ?array $next): array
{
    $look = [];
    foreach (array_unique(array_map(fn ($queue) => queue_key($connection, $queue), $queues)) as $key) {
        $label = "$connection:".substr($key, strlen('queues:'));
        $keys = [$key, "$key:reserved", "$key:delayed"];
        $values = [RESERVED_PER_QUEUE, (int) ($next !== null)];
        $read = fn () => lua(queue_connection($connection), 'queues/reserved.lua', $keys, $values);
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

function reserved_in_table(string $connection, ?array $next): ?array
{
    $retryAfter = (int) (config('queue.connections')[$connection]['retry_after'] ?? 60);

    return read_jobs($connection, $next ? null : [], function ($jobs) use ($connection, $next, $retryAfter) {
        $look = [];
        $held = $jobs()->whereNotNull('reserved_at')->orderByDesc('reserved_at')->limit(5 * RESERVED_PER_QUEUE);
        foreach ($held->get() as $row) {
            $expires = $row->reserved_at + $retryAfter;
            $look['reserved'][] = reservation("$connection:$row->queue", $row->payload, $expires);
        }
        if ($next === null) {
            return $look;
        }
        $free = fn () => $jobs()->whereNull('reserved_at');
        $columns = 'count(*) as jobs, min(case when available_at <= '.time().' then id end) as head';
        foreach ($free()->select('queue')->selectRaw($columns)->groupBy('queue')->get() as $row) {
            $look['waiting']["$connection:$row->queue"] = (int) $row->jobs;
            if ($row->head !== null) {
                $look['next']["$connection:$row->queue"] = (string) $row->head;
            }
        }
        foreach ($next as $label => $id) {
            if (strpos($label, "$connection:") === 0 && ! $free()->where('id', (int) $id)->exists()) {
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
