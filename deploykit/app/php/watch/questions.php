<?php

// What the watch over a release's first jobs needs to know, and parking the classes that it stops.

namespace Deploykit\Probe;

/** Of the jobs that are next on each [connection, queue]. */
function waiting_classes(array $queues, int $limit): array
{
    $classes = [];
    foreach ($queues as [$connection, $queue]) {
        foreach (up_to($limit, queue_store($connection)->readyPortions($queue)) as $payload) {
            $classes[job_class($payload)] = true;
        }
    }

    return array_map('strval', array_keys($classes));
}

/** By class, how many jobs were found that have been tried, and wait for another try. */
function retried_classes(array $queues, int $limit): object
{
    $classes = [];
    foreach ($queues as [$connection, $queue]) {
        foreach (up_to($limit, queue_store($connection)->retriedPortions($queue, $limit)) as $payload) {
            $classes[] = job_class($payload);
        }
    }

    return (object) array_count_values($classes);
}

/** The newest, as [class, class of the first exception, seconds ago]. Null if the app keeps no failed job. */
function recent_failures(int $seconds, int $limit): ?array
{
    if (app('queue.failer') instanceof \Illuminate\Queue\Failed\NullFailedJobProvider) {
        return null;
    }
    $found = [];
    foreach (up_to($limit, newest_failures()) as $row) {
        if (($ago = time() - (int) strtotime((string) $row->failed_at)) > $seconds) {
            break;
        }
        $found[] = [job_class($row->payload), (string) strtok((string) $row->exception, ": \0"), $ago];
    }

    return $found;
}

/** Parks for a moment, from every queue of these connections, and says whether all is done. */
function park_classes(int $stamp, array $copying, array $classes = [], array $connections = []): bool
{
    $isChosen = fn ($job) => ! $job['held'] && in_array(job_class($job['payload']), $classes, true);
    $sweep = function () use ($connections, $isChosen, $stamp, $copying): \Generator {
        foreach ($connections as $connection) {
            if (! isset(QUEUE_STORES[config('queue.connections')[$connection]['driver']])) {
                throw new \RuntimeException("the jobs of the connection $connection cannot be moved");
            }
            foreach (array_column(queue_counts($connection, []), 'queue') as $queue) {
                yield from queue_store($connection)->park($queue, $isChosen, $stamp, $copying);
            }
        }
    };

    return in_slices("park $stamp ".implode(' ', $classes), $sweep)[0];
}
