<?php

// A new kind of store implements this in stores/, and gets a line in QUEUE_STORES.

namespace Deploykit\Probe;

/** The place where one queue connection keeps its jobs. */
interface QueueStore
{
    /** Rows of {queue, pending, delayed, reserved, overdue, waited, names}, also for unknown queues. */
    public function counts(array $knownQueues): array;

    /** This store's part of the answer to `reserved_jobs`. */
    public function reserved(array $queues, ?array $next): ?array;

    public function firstPayloads(string $queue, int $limit): array;

    /** Portions of the payloads that a worker could take now, the next first. */
    public function readyPortions(string $queue): \Generator;

    /** Portions of payloads that wait for another try. It need not find more than `limit`. */
    public function retriedPortions(string $queue, int $limit): \Generator;

    /** See `commit_record`. */
    public function advanceRecord(
        string $id,
        string $host,
        array $from,
        string $to,
        array $hosts,
        ?float $claim
    ): string;

    public function leaveRecord(string $id, string $host, array $leaving): void;

    /** A queue's jobs, as portions of {payload, due, held}, each with a function that may park some. */
    public function waitingPortions(string $queue, bool $onlyReserved): \Generator;

    /** Parks the chosen jobs. It yields wherever it can be left for a while. */
    public function park(string $queue, \Closure $isChosen, int $stamp, array $copying): \Generator;

    /** Portions of {key, queue, at, failed, payload}. `failed` is the id of the row that it is a copy of. */
    public function parkedPortions(): \Generator;

    /** Parks copies of these rows of failed jobs, and gives their keys. */
    public function stage(string $queue, array $rows): array;

    /**
     * Each job is [key, payload]. A payload of null is the one that is parked, and false discards it.
     * Gives how many were queued. `$afresh` resets attempts that are kept outside the payload.
     */
    public function unpark(array $jobs, bool $afresh = false): int;

    /** Fails if the app's user may not replace a job. */
    public function tryReplacing(): void;

    /** The jobs that the sieve keeps, in pages as `RenameWalk::items` gives them. */
    public function jobPages(array $sieve, object $met, bool $reading, bool $noneRuns): \Generator;

    /** Replaces the jobs that `jobPages` gives only for reading. `$decide` gives new bytes by key. */
    public function replaceOtherJobs(array $sieve, \Closure $decide, array $copying): iterable;
}
