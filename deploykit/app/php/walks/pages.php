<?php

// Reading Redis's lists and sorted sets in pages, while jobs come and go.

namespace Deploykit\Probe;

const WORTH_A_BOOKMARK = 2000; // jobs in a list

/** Pages of [score, job]. A compactly stored set comes in one, whatever its size. */
function set_pages(?string $redis, string $key, array $sieve): \Generator
{
    [$cursor, $size] = ['0', 4];
    do {
        $values = [$cursor, $size, json_encode($sieve)];
        [$cursor, $jobs, $bytes, $kept] = lua($redis, 'walks/set_page.lua', [$key], $values);
        yield $kept;
        $size = portion_after($jobs, $bytes);
    } while ((string) $cursor !== '0');
}

function list_length(?string $redis, string $key): int
{
    return lua($redis, 'walks/list_length.lua', [$key]);
}

/**
 * Pages of jobs by their index. From the tail, since a job only ever moves towards the head: none
 * can slip past. It ends at a bookmark, if that is still there.
 */
function list_pages(?string $redis, string $key, array $sieve, array $bookmark = [], int $most = 500): \Generator
{
    for ([$end, $size] = [list_length($redis, $key), 4]; $end > 0; $end = $unread) {
        $first = max(0, $end - $size);
        $values = [$first, $end - 1, json_encode($sieve), ...$bookmark];
        [$unread, $jobs, $bytes, $kept] = lua($redis, 'walks/list_page.lua', [$key], $values);
        yield [$first, $end - 1] => array_column($kept, 1, 0);
        $size = portion_after($jobs, $bytes, $most);
    }
}

/** Where a long list ends now: its last job, that job's index, and a hash of the last eight. */
function bookmark(?string $redis, string $key): array
{

    return lua($redis, 'walks/bookmark.lua', [$key], [WORTH_A_BOOKMARK]);
}
