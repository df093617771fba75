<?php

// Finding the waiting jobs that the deployer has marked, to count them or to park them.
//
// A mark is {run, connection, queue, awaited, jobs}, and each of `jobs` is a hash of a job's id.
// Or it is {run, at, connections, suspects}, for all jobs since then that hold one of those classes.

namespace Deploykit\Probe;

const PARKED_AT_ONCE = 2000; // each portion costs a list a walk from its end, and a table a commit

/** Reserving a job encodes it afresh, so its bytes identify only one that has no id. */
function is_marked(string $payload, array $marked): bool
{
    // As Laravel writes it, the uuid comes first, and the rest need not be decoded.
    $job = preg_match('/^\{"uuid":"([\w-]+)"/', $payload, $first)
        ? ['uuid' => $first[1]]
        : json_decode($payload, true, 1 << 16);
    foreach ([$job['uuid'] ?? null, $job['id'] ?? null, $payload] as $name) {
        if (is_string($name) && isset($marked[substr(sha1($name), 0, 24)])) {
            return true;
        }
    }

    return false;
}

function is_suspect(string $payload, array $mark): bool
{
    $job = json_decode($payload, true, 1 << 16);
    $parts = [$job['displayName'] ?? null, $job['data']['commandName'] ?? null, $job['data']['command'] ?? null];
    $text = implode('"', array_filter($parts, 'is_string'));
    $holds = fn ($class) => preg_match('/(^|")'.preg_quote($class, '/').'([":]|$)/', $text);
    $made = $job['createdAt'] ?? $job['pushedAt'] ?? 0;

    return $made >= (int) $mark['at'] && array_filter($mark['suspects'], $holds);
}

function marks_in(string $file, string $run): \Generator
{
    clearstatcache();
    foreach (is_file($file) ? new \SplFileObject($file) : [] as $line) {
        $mark = json_decode((string) $line, true);
        if (($mark['run'] ?? null) === $run) {
            yield $mark;
        }
    }
}

/** By label, as [connection, queue, set of jobs]. */
function marked_queues(iterable $marks, bool $onlyAwaited): array
{
    $queues = [];
    foreach ($marks as $mark) {
        if (! isset($mark['jobs'], config('queue.connections')[$mark['connection']])) {
            continue;
        }
        if ($mark['awaited'] || ! $onlyAwaited) {
            $label = "{$mark['connection']}:{$mark['queue']}";
            $queues[$label] ??= [$mark['connection'], $mark['queue'], []];
            foreach ($mark['jobs'] as $job) {
                $queues[$label][2][$job] = true;
            }
        }
    }

    return $queues;
}

/** The last mark of suspects. One that names none withdraws those before it. */
function suspicion_in(string $file, string $run): ?array
{
    $suspicion = null;
    foreach (marks_in($file, $run) as $mark) {
        if (isset($mark['suspects'])) {
            $suspicion = $mark['suspects'] ? $mark : null;
        }
    }

    return $suspicion;
}

/** A job that a worker holds is left alone: it may be running, and would then run twice. */
function sweep(array $queues, ?array $suspicion, int $stamp, array $copying): \Generator
{
    foreach ($suspicion['connections'] ?? [] as $connection) {
        foreach (array_column(queue_counts($connection, []), 'queue') as $queue) {
            $queues["$connection:".trim($queue, '{}')] ??= [$connection, $queue, []];
        }
    }
    foreach ($queues as [$connection, $queue, $marked]) {
        $isChosen = fn ($job) => ! $job['held']
            && (is_marked($job['payload'], $marked) || ($suspicion && is_suspect($job['payload'], $suspicion)));
        yield from queue_store($connection)->park($queue, $isChosen, $stamp, $copying);
    }
}

function park_portions(\Generator $portions, \Closure $isChosen, int $stamp): \Generator
{
    foreach ($portions as [$jobs, $park]) {
        if ($chosen = array_filter($jobs, $isChosen)) {
            $park($chosen, $stamp);
        }
        yield;
    }
}
