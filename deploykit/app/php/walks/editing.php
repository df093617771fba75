<?php

// Replacing and parking the jobs of a Redis list, beside its producers.
//
// Redis steps through a list to reach an index, so many edits in a long one take quadratic time.
// Such a list is copied instead, and edited at the copy's end, where that is cheap. One script
// then puts the copy in its place. Until then the list is untouched, and the copy only expires.

namespace Deploykit\Probe;

// A step is one job that Redis passes on its way to another. A billion take about a second.
const STEPS_PER_SCRIPT = 40_000_000;
const COPY_KEY = 'deploykit:copy';
const TO_PARK = '';

/**
 * `$decide` takes jobs by their index, and gives the new bytes of some, or TO_PARK if there is a
 * stamp to park them with. `$copying` is Python's rule for when to make a copy.
 *
 * @param array{worth_steps: int, maxmemory_factor: float, free_memory_factor: float} $copying
 */
function edit_list(
    ?string $redis,
    string $queue,
    array $sieve,
    \Closure $decide,
    ?int $stamp,
    array $copying
): \Generator {
    [$length, $left] = [list_length($redis, "queues:$queue"), $copying['worth_steps']];
    foreach (list_pages($redis, "queues:$queue", $sieve, [], $stamp ? PARKED_AT_ONCE : 500) as $range => $jobs) {
        $edits = $decide($jobs);
        $distance = max(1, min($range[1], $length - $range[0]));
        if ($left >= 0) { // a copy is tried once
            $left -= count($edits) * $distance;
            if ($left < 0 && (yield from edit_a_copy($redis, $queue, $sieve, $decide, $stamp, $copying))) {
                return;
            }
        }
        foreach (array_reverse(per_script($edits, max(10, intdiv(STEPS_PER_SCRIPT, $distance)))) as $some) {
            edit_in_place($redis, $queue, $range, in_turns($jobs, $some), $stamp);
            yield;
        }
        yield;
    }
}

/** A job is found by its bytes. One that has moved out of the range is met on a later page. */
function edit_in_place(?string $redis, string $queue, array $range, array $oldAndNew, ?int $stamp): void
{
    $list = "queues:$queue";
    $keys = $stamp ? [PARKED_KEY.":$queue", $list, "$list:notify"] : [$list, $list];
    lua($redis, 'walks/edit_in_place.lua', $keys, [$stamp, ...$range, ...$oldAndNew]);
}

/** Gives whether it worked. If not, nothing has changed, or else another host has done the same. */
function edit_a_copy(
    ?string $redis,
    string $queue,
    array $sieve,
    \Closure $decide,
    ?int $stamp,
    array $copying
): \Generator {
    $own = array_map(fn ($kind) => COPY_KEY.":$kind:$queue", ['parked', 'jobs', 'owner']);
    $keys = [...$own, "queues:$queue", "queues:$queue:notify", PARKED_KEY.":$queue"];
    $token = bin2hex(random_bytes(8));
    $isClaimed = fn () => lua($redis, 'walks/copy_is_claimed.lua', [$own[2]]);
    try {
        if (! $isClaimed() && has_room_for_a_copy($redis, $keys[3], $copying) && claim_copy($redis, $keys, $token)) {
            return yield from fill_copy($redis, $keys, $token, $sieve, $decide, $stamp);
        }
        while ($isClaimed()) {
            yield; // an edit in place would spoil the other host's copy
            usleep(20_000);
        }
    } catch (\Throwable $e) {
        // Such as a command that this Redis user lacks. A lasting fault shows again in place.
    } finally {
        unless_error('//', 0, fn () => lua($redis, 'walks/discard_copy.lua', $own, [$token]));
    }

    return false;
}

/** Redis does not undo half a script, so the commands of the last one are tried here. */
function claim_copy(?string $redis, array $keys, string $token): bool
{

    return (bool) lua($redis, 'walks/claim_copy.lua', $keys, [$token]);
}

/**
 * Each script first checks that nobody has taken a job from the part that was copied. It then edits
 * the last page, and copies the next. The one that finds only newcomers left swaps the two.
 */
function fill_copy(?string $redis, array $keys, string $token, array $sieve, \Closure $decide, ?int $stamp): \Generator
{
    $parked = $stamp ? (yield from copy_parked($redis, $keys, $token)) : 0;
    $soFar = ['read' => 0, 'gone' => 0, 'size' => 4, 'length' => list_length($redis, $keys[3])]
        + compact('token', 'sieve', 'parked');
    $edits = [];
    while (true) {
        $indexes = array_keys($edits);
        $values = [$stamp, json_encode($soFar), ...in_turns(array_combine($indexes, $indexes), $edits)];
        $reply = lua($redis, 'walks/fill_copy.lua', $keys, $values);
        if ($reply[0] !== 'more' || ! $reply[3]) {
            return $reply[0] === 'done';
        }
        [, $gone, $ends, $jobs, $bytes, $kept] = $reply;
        $soFar = ['read' => $soFar['read'] + $jobs, 'size' => portion_after($jobs, $bytes)]
            + compact('gone', 'ends') + $soFar;
        $edits = $decide(array_column($kept, 1, 0));
        yield;
    }
}

/** Starts the copy of the parked set with the jobs that it has already. Gives their number. */
function copy_parked(?string $redis, array $keys, string $token): \Generator
{
    [$copied, $size] = [0, 4];
    while (($page = lua($redis, 'walks/copy_parked.lua', $keys, [$token, $copied, $size]))[0]) {
        [$copied, $size] = [$copied + $page[0], portion_after(...$page)];
        yield;
    }

    return $copied;
}
