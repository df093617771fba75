<?php

// Walking the places that hold names, a page at a time. Each replacement compares first, in the
// same script or transaction, so it is safe beside producers, workers and other hosts.

namespace Deploykit\Probe;

final class RenameWalk
{
    private string $journal;
    private array $sieve;
    private array $connections;
    private bool $noneRuns; // so that reserved jobs may be replaced too
    private bool $batches;
    private array $caches;
    private array $locks; // how their keys start

    public function __construct(
        string $journal,
        array $sieve,
        array $connections,
        bool $noneRuns,
        bool $batches,
        array $caches,
        array $locks
    ) {
        $this->journal = $journal;
        $this->sieve = $sieve;
        $this->connections = $connections;
        $this->noneRuns = $noneRuns;
        $this->batches = $batches;
        $this->caches = $caches;
        $this->locks = $locks;
    }

    /** See `unlisted_items`. */
    public function unlisted(int $walk, ?int $since): \Generator
    {
        [$newBytes, $met] = [journal($this->journal), met($this->journal)];
        if ($met->walk === null || $met->walk !== $since) {
            [$met->bookmarks, $met->rows] = [[], []];
        }
        $met->walk = null;
        foreach ($this->items(true) as $page) {
            [$kind, $items, $replace, $queues] = $page + [3 => []];
            [$unlisted, $changing] = [[], []];
            foreach ($items as $key => $item) {
                $queue = $queues[$key] ?? '';
                if (($new = $newBytes($kind, $item)) === null) {
                    $unlisted[] = [$kind, base64_encode($item), $replace !== null, $queue];
                } elseif ($new && $queue) {
                    $changing[$queue] = ['queue', '', true, $queue];
                }
            }
            yield [...$unlisted, ...array_values($changing)];
        }
        $met->walk = $walk;
    }

    /** See `follow_journal`. */
    public function replace(array $copying): \Generator
    {
        $newBytes = journal($this->journal);
        $decide = fn (string $kind, array $items) => array_filter(
            array_map(fn ($item) => $newBytes($kind, $item), $items)
        );
        foreach ($this->items(false) as [$kind, $items, $replace]) {
            $new = $replace ? $decide($kind, $items) : [];
            if ($new) {
                $replace($new);
            }
            yield;
        }
        $newJobs = fn (array $jobs) => $decide('job', $jobs);
        foreach ($this->connections as $name) {
            yield from queue_store($name)->replaceOtherJobs($this->sieve, $newJobs, $copying);
        }
    }

    /**
     * Pages, as [kind, items, a function that takes new bytes under the items' keys, or null].
     * When `reading`, a page of jobs also has each one's "connection:queue" under its key.
     */
    private function items(bool $reading): \Generator
    {
        foreach ($this->connections as $name) {
            yield from queue_store($name)->jobPages($this->sieve, met($this->journal), $reading, $this->noneRuns);
        }
        if ($this->batches) {
            yield from batches_in_table(['unless' => ''] + $this->sieve);
        }
        foreach ($this->caches as $name) {
            yield from locks_in_cache($name, $this->locks);
        }
    }
}
