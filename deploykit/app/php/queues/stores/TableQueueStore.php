<?php

// Queues in a table of SQLite, MySQL, MariaDB or PostgreSQL.

namespace Deploykit\Probe;

final class TableQueueStore implements QueueStore
{
    private string $connection;

    public function __construct(string $connection)
    {
        $this->connection = $connection;
    }

    public function counts(array $knownQueues): array
    {
        return table_queue_counts($this->connection);
    }

    public function reserved(array $queues, ?array $next): ?array
    {
        return reserved_in_table($this->connection, $next);
    }

    public function firstPayloads(string $queue, int $limit): array
    {
        $first = fn ($jobs) => $jobs()->where('queue', $queue)->orderBy('id')->limit($limit)->pluck('payload')->all();

        return read_jobs($this->connection, [], $first, 2);
    }

    public function readyPortions(string $queue): \Generator
    {
        return $this->freePayloads($queue, ['available_at', '<=', time()]);
    }

    public function retriedPortions(string $queue, int $limit): \Generator
    {
        return $this->freePayloads($queue, ['attempts', '>', 0]);
    }

    private function freePayloads(string $queue, array $condition): \Generator
    {
        $narrow = fn ($rows) => $rows->where('queue', $queue)->whereNull('reserved_at')->where(...$condition);
        foreach (rows_by_id($this->connection, $narrow) as $rows) {
            yield array_column($rows, 'payload');
        }
    }

    public function advanceRecord(
        string $id,
        string $host,
        array $from,
        string $to,
        array $hosts,
        ?float $claim
    ): string {
        $advance = fn () => advance_row($this->connection, $id, $host, $from, $to, $hosts, $claim);

        return unless_error(NO_TABLE, 'missing', $advance);
    }

    public function leaveRecord(string $id, string $host, array $leaving): void
    {
        leave_row($this->connection, $id, $host, $leaving);
    }

    public function waitingPortions(string $queue, bool $onlyReserved): \Generator
    {
        return row_portions($this->connection, $queue, $onlyReserved);
    }

    public function park(string $queue, \Closure $isChosen, int $stamp, array $copying): \Generator
    {
        return park_portions($this->waitingPortions($queue, false), $isChosen, $stamp);
    }

    public function parkedPortions(): \Generator
    {
        return parked_in_rows($this->connection);
    }

    public function stage(string $queue, array $rows): array
    {
        return stage_in_rows($this->connection, $queue, $rows);
    }

    public function unpark(array $jobs, bool $afresh = false): int
    {
        return unpark_in_rows($this->connection, $jobs, $afresh);
    }

    public function tryReplacing(): void
    {
        // Workers update their rows too.
    }

    public function jobPages(array $sieve, object $met, bool $reading, bool $noneRuns): \Generator
    {
        return jobs_in_table($this->connection, $sieve, $met, $reading);
    }

    public function replaceOtherJobs(array $sieve, \Closure $decide, array $copying): iterable
    {
        return [];
    }
}
