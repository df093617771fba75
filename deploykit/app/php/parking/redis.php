<?php

// Parked jobs in Redis. Each queue has a sorted set of them, `deploykit:parked:QUEUE`, in the
// queue's own slot, so that one script moves a job in or out. A member is a line of JSON and then
// the payload. The set `deploykit:parked` names the queues that have one.

namespace Deploykit\Probe;

const PARKED_KEY = 'deploykit:parked';

/**
 * Runs a script that includes park.lua, with the queue's parked set before its other keys.
 *
 * @return mixed
 */
function park_in_redis(string $connection, string $queue, string $script, array $keys, array $values)
{
    $redis = queue_connection($connection);
    note_parked_queue($redis, $queue);

    return lua($redis, $script, [PARKED_KEY.":$queue", ...$keys], $values);
}

function note_parked_queue(?string $redis, string $queue): void
{
    lua($redis, 'parking/note_queue.lua', [PARKED_KEY], [$queue]);
}

/** Redis does not undo half a script, so the commands are first tried on keys that do not exist. */
function try_parking(string $connection): void
{
    $keys = ['queues:{deploykit}', PARKED_KEY.':{deploykit}'];
    if ($refusal = lua(queue_connection($connection), 'parking/try_parking.lua', $keys)) {
        throw new \RuntimeException("Redis refuses $refusal");
    }
}

/** On a cluster, the queue `a` is kept as `{a}`. */
function spellings_of_queue(string $queue): array
{
    return [$queue, '{'.$queue.'}'];
}

function listed_job(string $payload): array
{
    return ['payload' => $payload, 'due' => 0, 'held' => false];
}

/** In the order in which jobs move, so that one that moves meanwhile is still met. */
function redis_portions(string $connection, string $queue, bool $onlyReserved): \Generator
{
    try_parking($connection);
    foreach (spellings_of_queue($queue) as $name) {
        yield from set_portions($connection, $name, 'reserved');
        if (! $onlyReserved) {
            yield from set_portions($connection, $name, 'delayed');
            $pages = list_pages(queue_connection($connection), "queues:$name", EVERY_JOB, [], PARKED_AT_ONCE);
            foreach ($pages as $jobs) {
                yield [array_map(__NAMESPACE__.'\listed_job', $jobs), null];
            }
        }
    }
}

/** In that same order. */
function park_from_redis(string $connection, string $queue, \Closure $isChosen, int $stamp, array $copying): \Generator
{
    try_parking($connection);
    $redis = queue_connection($connection);
    foreach (spellings_of_queue($queue) as $name) {
        yield from park_portions(set_portions($connection, $name, 'reserved'), $isChosen, $stamp);
        yield from park_portions(set_portions($connection, $name, 'delayed'), $isChosen, $stamp);
        $decide = function (array $jobs) use ($redis, $name, $isChosen) {
            $chosen = array_filter($jobs, fn ($job) => $isChosen(listed_job($job)));
            if ($chosen) {
                note_parked_queue($redis, $name);
            }

            return array_map(fn () => TO_PARK, $chosen);
        };
        yield from edit_list($redis, $name, EVERY_JOB, $decide, $stamp, $copying);
    }
}

function set_portions(string $connection, string $queue, string $set): \Generator
{
    [$key, $place] = ["queues:$queue:$set", 0];
    $describe = fn ($pair) => [
        'payload' => $pair[1],
        'due' => $set === 'delayed' ? (int) $pair[0] : 0,
        'held' => $set === 'reserved' && $pair[0] > time(),
    ];
    foreach (set_pages(queue_connection($connection), $key, EVERY_JOB) as $page) {
        foreach (per_script($page) ?: [[]] as $some) {
            $park = function (array $chosen, int $stamp) use ($connection, $queue, $key, $place): void {
                $values = [$stamp, $place, ...array_column($chosen, 'payload')];
                park_in_redis($connection, $queue, 'parking/park_from_set.lua', [$key], $values);
            };
            yield [array_map($describe, $some), $park];
            $place += count($some);
        }
    }
}

/** Portions of parked jobs, in order. Taking out those that were given disturbs nothing. */
function parked_in_redis(string $connection): \Generator
{
    $redis = queue_connection($connection);
    $queues = lua($redis, 'parking/list_queues.lua', [PARKED_KEY]);
    sort($queues);
    foreach ($queues as $queue) {
        [$after, $size] = ['-inf', 8];
        while ($flat = lua($redis, 'parking/read_parked.lua', [PARKED_KEY.":$queue"], [$after, $size])) {
            $jobs = array_map(fn ($pair) => parked_member($queue, ...$pair), array_chunk($flat, 2));
            [$after, $size] = ['('.end($flat), next_portion(array_column($jobs, 'payload'))];
            yield $jobs;
        }
    }
}

function parked_member(string $queue, string $member, string $score): array
{
    [$head, $payload] = explode("\n", $member, 2) + ['', ''];
    $head = json_decode($head, true);
    require_parked_format($head['format'] ?? null);

    return [
        'key' => [$queue, $score, sha1($member)],
        'queue' => $queue,
        'at' => $head['at'],
        'failed' => $head['failed'],
        'payload' => $payload,
    ];
}

/** Parks copies of failed jobs, and gives their keys. */
function stage_in_redis(string $connection, string $queue, array $rows): array
{
    static $place = 0;
    $name = substr(queue_key($connection, $queue), strlen('queues:'));
    $keys = [];
    foreach (per_script($rows) as $some) {
        $pairs = array_map(fn ($row) => [json_encode($row->id), $row->payload], $some);
        $values = array_merge([time(), $place], ...$pairs);
        $place += count($some);
        array_push($keys, ...park_in_redis($connection, $name, 'parking/stage.lua', [], $values));
    }

    return array_map(fn ($key) => [$name, ...$key], $keys);
}

/** Each job is [key, payload]. A payload of null is the one that is parked, and false discards it. */
function unpark_in_redis(string $connection, array $jobs): int
{
    [$byQueue, $moved] = [[], 0];
    foreach ($jobs as [[$queue, $score, $hash], $payload]) {
        $how = $payload === null ? 'same' : ($payload === false ? 'discard' : 'new');
        $byQueue[$queue][] = [$score, $hash, $how, $payload];
    }
    foreach ($byQueue as $queue => $values) {
        $keys = [PARKED_KEY.":$queue", "queues:$queue", "queues:$queue:delayed", "queues:$queue:notify"];
        foreach (per_script($values) as $some) {
            $moved += lua(queue_connection($connection), 'parking/unpark.lua', $keys, array_merge(...$some));
        }
    }

    return $moved;
}
