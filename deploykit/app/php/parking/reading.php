<?php

// Reading parked jobs, in whichever store they are.

namespace Deploykit\Probe;

/** @param mixed $format */
function require_parked_format($format): void
{
    if ((string) $format !== '1') {
        throw new \RuntimeException('some were parked by a newer deploykit');
    }
}

/** Rows of [queue, class, count, oldest]. Given a stamp, only of the jobs that were parked with it. */
function parked_by_class(string $connection, ?int $stamp): array
{
    $rows = [];
    foreach (queue_store($connection)->parkedPortions() as $jobs) {
        foreach (array_filter($jobs, fn ($job) => $stamp === null || $job['at'] === $stamp) as $job) {
            $class = job_class($job['payload']);
            [, , $count, $oldest] = $rows["$class {$job['queue']}"] ?? [2 => 0, PHP_INT_MAX];
            $rows["$class {$job['queue']}"] = [$job['queue'], $class, $count + 1, min($oldest, $job['at'])];
        }
    }

    return array_values($rows);
}

/** The copies whose failed job is still there, as after a retry that was cut short. */
function spare_copies(array $jobs): array
{
    $rows = failed_rows(array_filter(array_column($jobs, 'failed'), 'is_scalar'));

    return array_filter($jobs, fn ($job) => ($rows[$job['failed'] ?? '']->payload ?? null) === $job['payload']);
}

/** The next portion of a reading that is kept between questions. An empty one ends it. */
function read_on(bool $first, \Closure $begin): array
{
    static $reading;
    if ($first) {
        $reading = $begin();
    } elseif ($reading) {
        $reading->next();
    } else {
        throw new \RuntimeException('PHP ended while it was reading');
    }
    $encode = fn ($job) => ['payload' => base64_encode($job['payload']), 'class' => job_class($job['payload'])] + $job;

    return ['now' => time(), 'jobs' => array_map($encode, array_values($reading->current() ?? []))];
}
