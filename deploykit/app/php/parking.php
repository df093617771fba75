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
    $job = preg_match('/^\{"uuid":"([\w-]+)"/', $payload, $first) ? ['uuid' => $first[1]] : json_decode($payload, true, 1 << 16);
    foreach ([$job['uuid'] ?? null, $job['id'] ?? null, $payload] as $name) {
        if (is_string($name) && isset($marked[substr(sha1($name), 0, 24)])) {
            return true;
        }
    }

    return false;
}

function marks_in(string $file, string $run): \Generator
{
    clearstatcache();
    foreach (is_file($file) ? new \SplFileObject($file) : [] as $line) {
        $mark = json_decode((string) $line, true);
        yield from ($mark['run'] ?? null) === $run ? [$mark] : [];
    }
}

/** The marks that were given, or else those in the file, as [connection, queue, set of jobs]. */
function marked_queues(array $arguments): array
{
    $queues = [];
    foreach ($arguments['marks'] ?? marks_in($arguments['file'], $arguments['run']) as $mark) {
        if (isset($mark['jobs'], config('queue.connections')[$mark['connection']]) && ($mark['awaited'] || empty($arguments['awaited']))) {
            $queue = &$queues["{$mark['connection']}:{$mark['queue']}"];
            $queue ??= [$mark['connection'], $mark['queue'], []];
            foreach ($mark['jobs'] as $job) {
                $queue[2][$job] = true;
            }
            unset($queue);
        }
    }

    return $queues;
}

/** For each queue: how many marked jobs wait, how many workers hold, and the seconds until the last is due. */
function count_marked(array $arguments): array
{
    $found = [];
    foreach (marked_queues($arguments) as $label => [$connection, $queue, $marked]) {
        $counts = ['queue' => $label, 'waiting' => 0, 'held' => 0, 'due_in' => 0];
        foreach (waiting_portions($connection, $queue, ! empty($arguments['only_reserved'])) as [$jobs]) {
            foreach (array_filter($jobs, fn ($job) => is_marked($job['payload'], $marked)) as $job) {
                $counts[$job['held'] ? 'held' : 'waiting']++;
                $counts['due_in'] = max($counts['due_in'], $job['due'] - time());
            }
        }
        $found[] = $counts;
    }

    return $found;
}

/** Parks for a moment, and says whether all is done. Several hosts may be at it at once. */
function park_marked(array $arguments): bool
{
    return in_slices("park {$arguments['stamp']}", fn () => sweep($arguments, $arguments['stamp']))[0];
}

/** A job that a worker holds is left alone: it may be running, and would then run twice. */
function sweep(array $arguments, int $stamp): \Generator
{
    [$queues, $suspicion] = [marked_queues($arguments), null];
    foreach (isset($arguments['file']) ? marks_in($arguments['file'], $arguments['run']) : [] as $mark) {
        $suspicion = isset($mark['suspects']) ? ($mark['suspects'] ? $mark : null) : $suspicion;
    }
    foreach ($suspicion['connections'] ?? [] as $connection) {
        foreach (array_column(queue_counts(['connection' => $connection, 'queues' => []]), 'queue') as $queue) {
            $queues["$connection:".trim($queue, '{}')] ??= [$connection, $queue, []];
        }
    }
    foreach ($queues as [$connection, $queue, $marked]) {
        $isChosen = fn ($job) => ! $job['held'] && (is_marked($job['payload'], $marked) || $suspicion && is_suspect($job['payload'], $suspicion));
        yield from keeps_rows($connection)
            ? park_portions(row_portions($connection, $queue, false), $isChosen, $stamp)
            : park_from_redis($connection, $queue, $isChosen, $stamp, $arguments['worth_a_copy'] ?? null);
    }
}

function park_portions(\Generator $portions, \Closure $isChosen, int $stamp): \Generator
{
    foreach ($portions as [$jobs, $park]) {
        ($chosen = array_filter($jobs, $isChosen)) && $park($chosen, $stamp);
        yield;
    }
}

function is_suspect(string $payload, array $mark): bool
{
    $job = json_decode($payload, true, 1 << 16);
    $text = implode('"', array_filter([$job['displayName'] ?? null, $job['data']['commandName'] ?? null, $job['data']['command'] ?? null], 'is_string'));
    $holds = fn ($class) => preg_match('/(^|")'.preg_quote($class, '/').'([":]|$)/', $text);

    return ($job['createdAt'] ?? $job['pushedAt'] ?? 0) >= (int) $mark['at'] && array_filter($mark['suspects'], $holds);
}

/** A queue's jobs, as portions of {payload, due, held}, each with a function that may park some. */
function waiting_portions(string $connection, string $queue, bool $onlyReserved): \Generator
{
    return keeps_rows($connection) ? row_portions($connection, $queue, $onlyReserved) : redis_portions($connection, $queue, $onlyReserved);
}
