<?php

// Replacing stored bytes as a journal says. Python writes the journal; this knows no name.
//
// After its first line, each line is [kind, sha1 of the old bytes, old, new], in base64. A line
// with no bytes says that they stay. The kinds are `job`, `batch` and `lock`.

namespace Deploykit\Probe;

/** A function that gives an item's new bytes: false if it stays, null if it is not listed. */
function journal(string $path): \Closure
{
    static $files = [], $read = [], $offsets = [];
    ini_set('memory_limit', '-1');
    $file = $files[$path] ??= fopen($path, 'r');
    fseek($file, $at = $read[$path] ?? strlen(fgets($file)));
    for (; substr($line = (string) fgets($file), -1) === "\n"; $at += strlen($line)) {
        [$kind, $hash] = $entry = journal_entry($line);
        $offsets[$path][$kind.$hash] = isset($entry[3]) ? $at : false;
        isset($entry[3]) && $offsets[$path][$kind.sha1(base64_decode($entry[3]))] ??= false;
    }
    $read[$path] = $at;

    return function (string $kind, string $old) use ($file, $path, &$offsets) {
        $at = $offsets[$path][$kind.sha1($old)] ?? null;
        if (! $at) {
            return $at;
        }
        fseek($file, $at);
        $entry = journal_entry(fgets($file));

        return base64_decode($entry[2]) === $old ? base64_decode($entry[3]) : null;
    };
}

/** Its strings need no escapes, and json_decode() would take nine times as long. */
function journal_entry(string $line): array
{
    // A write failed part way and a later one went on, or a crash left a hole in the file.
    $isTorn = strpos($line, '[', 1) !== false || strpos($line, "\0") !== false;

    return $isTorn ? ['', ''] : explode('","', substr($line, strlen('["'), -strlen("\"]\n")));
}

/** What this process has seen of the stores, so that a later walk can leave it out. */
function met(string $journal): object
{
    static $met = [];

    return $met[$journal] ??= (object) ['walk' => null, 'bookmarks' => [], 'rows' => []];
}

/**
 * The stored items that the journal does not list, as [kind, bytes, whether it may be replaced].
 * The `sieve` picks the jobs and batches. What the walk `since` has given may be left out.
 */
function unlisted_items(array $arguments): array
{
    return in_slices("read {$arguments['walk']}", function () use ($arguments) {
        [$newBytes, $met] = [journal($arguments['journal']), met($arguments['journal'])];
        if ($met->walk === null || $met->walk !== $arguments['since']) {
            [$met->bookmarks, $met->rows] = [[], []];
        }
        $met->walk = null;
        foreach (stored_items($arguments, $met, true) as [$kind, $items, $replace]) {
            $unlisted = array_filter($items, fn ($item) => $newBytes($kind, $item) === null);
            yield array_map(fn ($item) => [$kind, base64_encode($item), $replace !== null], $unlisted);
        }
        $met->walk = $arguments['walk'];
    });
}

/** Replaces every stored item that the journal lists. Any number of hosts may do so at once. */
function follow_journal(array $arguments): string
{
    [$ended] = in_slices("write {$arguments['journal']}", function () use ($arguments) {
        $newBytes = journal($arguments['journal']);
        $decide = fn (string $kind, array $items) => array_filter(array_map(fn ($item) => $newBytes($kind, $item), $items));
        foreach (stored_items($arguments, met($arguments['journal']), false) as [$kind, $items, $replace]) {
            $replace && ($new = $decide($kind, $items)) && $replace($new);
            yield;
        }
        foreach (array_filter($arguments['connections'], fn ($name) => ! keeps_rows($name)) as $name) {
            foreach (queue_keys_of_type($redis = queue_connection($name), 'list') as $key) {
                $queue = substr($key, strlen('queues:'));
                yield from edit_list($redis, $queue, $arguments['sieve'], fn ($jobs) => $decide('job', $jobs), null, $arguments['worth_a_copy'] ?? null);
            }
        }
    });

    return $ended ? 'done' : 'more';
}

/**
 * Pages, as [kind, items, a function that takes new bytes under the items' keys, or null].
 * Jobs move from Redis's sets to its lists, so the sets come first. `edit_list` writes the lists.
 */
function stored_items(array $arguments, object $met, bool $reading): \Generator
{
    $sieve = $arguments['sieve'];
    foreach ($arguments['connections'] as $name) {
        if (keeps_rows($name)) {
            yield from jobs_in_table($name, $sieve, $met, $reading);
        } else {
            yield from jobs_in_sets(queue_connection($name), $sieve, $arguments['none_runs']);
            yield from $reading ? new_jobs_in_lists(queue_connection($name), $sieve, $met) : [];
        }
    }
    if ($arguments['batches']) {
        yield from batches_in_table(['unless' => ''] + $sieve);
    }
    foreach ($arguments['caches'] as $name) {
        yield from locks_in_cache($name, $arguments['locks']);
    }
}
