<?php

// Queues in Redis: each is a list, with a sorted set of delayed jobs and one of reserved jobs.

namespace Deploykit\Probe;

final class RedisQueueStore implements QueueStore
{
    private string $connection;

    public function __construct(string $connection)
    {
        $this->connection = $connection;
    }

    public function counts(array $knownQueues): array
    {
        return redis_queue_counts($this->connection, $knownQueues);
    }

    public function reserved(array $queues, ?array $next): array
    {
        return reserved_in_redis($this->connection, $queues, $next);
    }

    public function firstPayloads(string $queue, int $limit): array
    {
        $key = queue_key($this->connection, $queue);

        return with_redis(queue_connection($this->connection), fn ($redis) => array_merge(
            $redis->lrange($key, 0, $limit - 1) ?: [],
            $redis->zrange("$key:delayed", 0, $limit - 1) ?: [],
            $redis->zrange("$key:reserved", 0, $limit - 1) ?: []
        ));
    }

    public function readyPortions(string $queue): \Generator
    {
        [$key, $first, $size] = [queue_key($this->connection, $queue), 0, 8];
        $read = fn (int $from, int $to) => with_redis(
            queue_connection($this->connection),
            fn ($redis) => $redis->lrange($key, $from, $to)
        );
        while ($jobs = $read($first, $first + $size - 1)) {
            yield $jobs;
            [$first, $size] = [$first + count($jobs), next_portion($jobs)];
        }
    }

    public function retriedPortions(string $queue, int $limit): \Generator
    {
        $key = queue_key($this->connection, $queue);

        yield lua(queue_connection($this->connection), 'watch/retried.lua', [$key, "$key:delayed"], [$limit]);
    }

    public function advanceRecord(
        string $id,
        string $host,
        array $from,
        string $to,
        array $hosts,
        ?float $claim
    ): string {
        return advance_key($this->connection, $id, $host, $from, $to, $claim);
    }

    public function leaveRecord(string $id, string $host, array $leaving): void
    {
        // The key expires by itself.
    }

    public function waitingPortions(string $queue, bool $onlyReserved): \Generator
    {
        return redis_portions($this->connection, $queue, $onlyReserved);
    }

    public function park(string $queue, \Closure $isChosen, int $stamp, array $copying): \Generator
    {
        return park_from_redis($this->connection, $queue, $isChosen, $stamp, $copying);
    }

    public function parkedPortions(): \Generator
    {
        return parked_in_redis($this->connection);
    }

    public function stage(string $queue, array $rows): array
    {
        return stage_in_redis($this->connection, $queue, $rows);
    }

    public function unpark(array $jobs, bool $afresh = false): int
    {
        return unpark_in_redis($this->connection, $jobs);
    }

    public function tryReplacing(): void
    {
        lua(queue_connection($this->connection), 'renames/try_replacing.lua', ['deploykit:trial']);
    }

    /** Jobs move from the sets to the lists, so the sets come first. */
    public function jobPages(array $sieve, object $met, bool $reading, bool $noneRuns): \Generator
    {
        yield from jobs_in_sets($this->connection, $sieve, $noneRuns);
        if ($reading) {
            yield from new_jobs_in_lists($this->connection, $sieve, $met);
        }
    }

    public function replaceOtherJobs(array $sieve, \Closure $decide, array $copying): iterable
    {
        $redis = queue_connection($this->connection);
        foreach (array_keys(queue_keys_of_type($this->connection, 'list', $sieve)) as $key) {
            yield from edit_list($redis, substr($key, strlen('queues:')), $sieve, $decide, null, $copying);
        }
    }
}
