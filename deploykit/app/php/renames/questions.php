<?php

// Replacing stored bytes as a journal says. Python writes the journal; this knows no name.

namespace Deploykit\Probe;

/** Fails now if a job may not be replaced. Gives whether batches can be looked for. */
function try_replacing(array $connections): bool
{
    foreach ($connections as $name) {
        queue_store($name)->tryReplacing();
    }

    return unless_error('//', false, fn () => is_bool(batches_in_table(EVERY_JOB)->valid()));
}

/**
 * The stored items that the journal does not list, as [kind, bytes, whether it may be replaced, queue].
 * One of the kind `queue` says that a job there is listed, and changes.
 * The `sieve` picks the jobs and batches. What the walk `since` has given may be left out.
 */
function unlisted_items(
    int $walk,
    ?int $since,
    string $journal,
    array $sieve,
    array $connections,
    bool $noneRuns,
    bool $batches,
    array $caches,
    array $locks = []
): array {
    $stores = new RenameWalk($journal, $sieve, $connections, $noneRuns, $batches, $caches, $locks);

    return in_slices("read $walk", fn () => $stores->unlisted($walk, $since));
}

/**
 * Replaces every stored item that the journal lists. Any number of hosts may do so at once.
 * If the `sieve` has `queues`, Redis's others are passed over. `copying` is as for `edit_list`.
 */
function follow_journal(
    array $copying,
    string $journal,
    array $sieve,
    array $connections,
    bool $noneRuns,
    bool $batches,
    array $caches,
    array $locks = []
): string {
    $stores = new RenameWalk($journal, $sieve, $connections, $noneRuns, $batches, $caches, $locks);
    [$ended] = in_slices("write $journal", fn () => $stores->replace($copying));

    return $ended ? 'done' : 'more';
}

/** For jobs that are retried. Each batch, by its id, is [old options, new options] in base64. */
function replace_batches(array $batches): bool
{
    $batches = array_map(fn ($pair) => array_map('base64_decode', $pair), $batches);
    foreach (batches_in_table(EVERY_JOB, array_map('strval', array_keys($batches))) as [, $stored, $replace]) {
        $same = array_filter($batches, fn ($pair, $id) => ($stored[$id] ?? null) === $pair[0], ARRAY_FILTER_USE_BOTH);
        if ($same) {
            $replace(array_map(fn ($pair) => $pair[1], $same));
        }
    }

    return true;
}

/** The keys that start with one of `locks`, in base64. */
function list_locks(string $cache, array $locks): array
{
    $pages = iterator_to_array(locks_in_cache($cache, $locks), false);

    return array_map('base64_encode', array_merge(...array_column($pages, 1)));
}

/** `moves` has the new keys by the old, in base64. */
function move_locks(string $cache, array $locks, array $moves): bool
{
    foreach (locks_in_cache($cache, $locks) as [, $keys, $move]) {
        $move(array_filter(array_map(fn ($key) => base64_decode($moves[base64_encode($key)] ?? ''), $keys)));
    }

    return true;
}
