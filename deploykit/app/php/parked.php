<?php

// Listing parked jobs, and putting them back on their queues. Nothing is unserialized.

namespace Deploykit\Probe;

function require_parked_format($format): void
{
    if ((string) $format !== '1') {
        throw new \RuntimeException('some were parked by a newer deploykit');
    }
}

/** Portions of {key, queue, at, failed, payload}. `failed` is the id of the row that it is a copy of. */
function parked_portions(string $connection): \Generator
{
    return keeps_rows($connection) ? parked_in_rows($connection) : parked_in_redis($connection);
}

function unpark_from(string $connection, array $jobs): int
{
    return keeps_rows($connection) ? unpark_in_rows($connection, $jobs) : unpark_in_redis($connection, $jobs);
}

/** The app's own class, where the framework has wrapped it. Any other display name may hold data. */
function job_class(string $payload): string
{
    $job = json_decode($payload, true);
    $handler = is_string($job['job'] ?? null) ? explode('@', $job['job'])[0] : null;
    $isName = fn ($name) => is_string($name) && preg_match('/^[\w\\\\\x80-\xff]+$/D', $name);
    $class = current(array_filter([$job['data']['commandName'] ?? null, $handler], $isName)) ?: '(unreadable)';
    $shown = $job['displayName'] ?? null;

    return strpos($class, 'Illuminate\\') === 0 && $isName($shown) && strpos($shown, '\\') ? $shown : $class;
}

/** For each connection, rows of [queue, class, count, oldest], or why it could not be read. */
function count_parked(array $arguments): array
{
    return array_map(function (string $connection) use ($arguments) {
        $rows = [];
        try {
            foreach (parked_portions($connection) as $jobs) {
                foreach (array_filter($jobs, fn ($job) => $job['at'] === ($arguments['stamp'] ?? $job['at'])) as $job) {
                    $class = job_class($job['payload']);
                    [, , $count, $oldest] = $rows["$class {$job['queue']}"] ?? [2 => 0, PHP_INT_MAX];
                    $rows["$class {$job['queue']}"] = [$job['queue'], $class, $count + 1, min($oldest, $job['at'])];
                }
            }
        } catch (\Throwable $e) {
            return for_people($e->getMessage());
        }

        return array_values($rows);
    }, $arguments['connections']);
}

/** The next portion of a reading that is kept between questions. An empty one ends it. */
function read_on(bool $first, \Closure $begin): array
{
    static $reading;
    if ($first) {
        $reading = $begin();
    } else {
        ($reading ?? read_was_cut_short())->next();
    }
    $encode = fn ($job) => ['payload' => base64_encode($job['payload']), 'class' => job_class($job['payload'])] + $job;

    return ['now' => time(), 'jobs' => array_map($encode, array_values($reading->current() ?? []))];
}

function read_was_cut_short(): void
{
    throw new \RuntimeException('PHP ended while it was reading');
}

function read_parked(array $arguments): array
{
    return read_on($arguments['first'], function () use ($arguments) {
        foreach (parked_portions($connection = $arguments['connection']) as $jobs) {
            $rows = failed_rows(array_filter(array_column($jobs, 'failed'), 'is_scalar'));
            $spare = array_filter($jobs, fn ($job) => ($rows[$job['failed'] ?? '']->payload ?? null) === $job['payload']);
            $spare && $arguments['tidy'] && unpark_from($connection, array_map(fn ($job) => [$job['key'], false], $spare));
            $jobs = array_map(fn ($job) => ['connection' => $connection, 'failed' => isset($job['failed'])] + $job, array_diff_key($jobs, $spare));
            $jobs = array_filter($jobs, fn ($job) => $job['failed'] ? $arguments['failed'] : $arguments['parked']);
            yield from $jobs ? [$jobs] : [];
        }
    });
}

/** Each job is [key, payload in base64 or null]. */
function unpark(array $arguments): int
{
    return unpark_from($arguments['connection'], array_map(fn ($job) => [$job[0], isset($job[1]) ? base64_decode($job[1]) : null], $arguments['jobs']));
}

/** For changes that are sent without waiting: none is made unless all before it were, to keep the order. */
function in_order(array $arguments): int
{
    static $next = [];
    ['series' => $series, 'turn' => $turn] = $arguments;
    if ($turn !== ($next[$series] ?? 0)) {
        throw new \RuntimeException('the portion before this one has failed');
    }
    $answer = (__NAMESPACE__.'\\'.$arguments['change'])($arguments);
    $next[$series] = $turn + 1;

    return $answer;
}
