<?php

// Replacing the batches and locks of jobs that are retried. All bytes are in base64.

namespace Deploykit\Probe;

/** Each batch, by its id, is [old options, new options]. */
function replace_batches(array $arguments): bool
{
    $batches = array_map(fn ($pair) => array_map('base64_decode', $pair), $arguments['batches']);
    foreach (batches_in_table(EVERY_JOB, array_map('strval', array_keys($batches))) as [, $stored, $replace]) {
        $same = array_filter($batches, fn ($pair, $id) => ($stored[$id] ?? null) === $pair[0], ARRAY_FILTER_USE_BOTH);
        $same && $replace(array_map(fn ($pair) => $pair[1], $same));
    }

    return true;
}

function list_locks(array $arguments): array
{
    $pages = iterator_to_array(locks_in_cache($arguments['cache'], $arguments['locks']), false);

    return array_map('base64_encode', array_merge(...array_column($pages, 1)));
}

/** `moves` has the new keys by the old. */
function move_locks(array $arguments): bool
{
    foreach (locks_in_cache($arguments['cache'], $arguments['locks']) as [, $keys, $move]) {
        $move(array_filter(array_map(fn ($key) => base64_decode($arguments['moves'][base64_encode($key)] ?? ''), $keys)));
    }

    return true;
}
