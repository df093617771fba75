<?php

// Replacing and parking the jobs of a Redis list, beside its producers.
//
// Redis steps through a list to reach an index, so many edits in a long one take quadratic time.
// Such a list is copied instead, and edited at the copy's end, where that is cheap. One script
// then puts the copy in its place. Until then the list is untouched, and the copy only expires.

namespace Deploykit\Probe;

// A step is one job that Redis passes on its way to another. A billion take about a second.
const STEPS_WORTH_A_COPY = 300_000_000;
const STEPS_PER_SCRIPT = 40_000_000;
const COPY_KEY = 'deploykit:copy';
const TO_PARK = '';

/** Lua that both ways share. KEYS[1] is a set of parked jobs, and ARGV[1] their stamp. */
function editing_lua(): string
{
    return PARK_LUA.<<<'LUA'
        local GAP, gaps = 'deploykit:gap', 0
        local function edit(list, at, new, old, place)
          if new == '' then
            park(old or redis.call('lindex', list, at), place, 0)
            gaps = gaps + 1
          end
          redis.call('lset', list, at, new == '' and GAP or new)
        end

        LUA;
}

/**
 * `$decide` takes jobs by their index, and gives the new bytes of some, or TO_PARK if there is a
 * stamp to park them with.
 */
function edit_list(?string $redis, string $queue, array $sieve, \Closure $decide, ?int $stamp, ?int $worthACopy): \Generator
{
    [$length, $left] = [list_length($redis, "queues:$queue"), $worthACopy ?? STEPS_WORTH_A_COPY];
    foreach (list_pages($redis, "queues:$queue", $sieve, [], $stamp ? PARKED_AT_ONCE : 500) as $range => $jobs) {
        $edits = $decide($jobs);
        $distance = max(1, min($range[1], $length - $range[0]));
        if ($left >= 0 && ($left -= count($edits) * $distance) < 0) {
            if (yield from edit_a_copy($redis, $queue, $sieve, $decide, $stamp)) {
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
    $script = editing_lua().<<<'LUA'
        local list, first, new = KEYS[2], tonumber(ARGV[2]), {}
        for n = 4, #ARGV, 2 do new[ARGV[n]] = ARGV[n + 1] end
        for n, job in ipairs(redis.call('lrange', list, first, ARGV[3])) do
          if new[job] then edit(list, first + n - 1, new[job], job, first + n - 1) end
        end
        if gaps > 0 then
          redis.call('lrem', list, first > redis.call('llen', list) / 2 and -gaps or gaps, GAP)
          redis.call('ltrim', KEYS[3], gaps, -1)
        end
        return 0
        LUA;
    $list = "queues:$queue";
    lua($redis, $script, $stamp ? [PARKED_KEY.":$queue", $list, "$list:notify"] : [$list, $list], [$stamp, ...$range, ...$oldAndNew]);
}

function in_turns(array $old, array $new): array
{
    return array_merge(...array_map(fn ($key) => [$old[$key], $new[$key]], array_keys($new)));
}

/** Gives whether it worked. If not, nothing has changed, or else another host has done the same. */
function edit_a_copy(?string $redis, string $queue, array $sieve, \Closure $decide, ?int $stamp): \Generator
{
    $own = array_map(fn ($kind) => COPY_KEY.":$kind:$queue", ['parked', 'jobs', 'owner']);
    $keys = [...$own, "queues:$queue", "queues:$queue:notify", PARKED_KEY.":$queue"];
    $token = bin2hex(random_bytes(8));
    $busy = "return redis.call('exists', KEYS[1])";
    $discard = "return redis.call('get', KEYS[3]) == ARGV[1] and redis.call('unlink', KEYS[1], KEYS[2], KEYS[3]) or 0";
    try {
        if (! lua($redis, $busy, [$own[2]]) && has_room_for_a_copy($redis, $keys[3]) && claim_copy($redis, $keys, $token)) {
            return yield from fill_copy($redis, $keys, $token, $sieve, $decide, $stamp);
        }
        for (; lua($redis, $busy, [$own[2]]); usleep(20_000)) {
            yield; // an edit in place would spoil the other host's copy
        }
    } catch (\Throwable $e) {
        // Such as a command that this Redis user lacks. A lasting fault shows again in place.
    } finally {
        unless_error('//', 0, fn () => lua($redis, $discard, $own, [$token]));
    }

    return false;
}

/** Redis does not undo half a script, so the commands of the last one are tried here. */
function claim_copy(?string $redis, array $keys, string $token): bool
{
    $script = <<<'LUA'
        if not redis.call('set', KEYS[3], ARGV[1], 'nx', 'px', 3000) then return 0 end
        redis.call('unlink', KEYS[1], KEYS[2])
        redis.call('persist', KEYS[2])
        redis.call('rename', KEYS[3], KEYS[3])
        return 1
        LUA;

    return (bool) lua($redis, $script, $keys, [$token]);
}

/**
 * Each script first checks that nobody has taken a job from the part that was copied. It then edits
 * the last page, and copies the next. The one that finds only newcomers left swaps the two.
 */
function fill_copy(?string $redis, array $keys, string $token, array $sieve, \Closure $decide, ?int $stamp): \Generator
{
    $script = editing_lua().SIFT_LUA.<<<'LUA'
        local aside, copy, owner, list, notify, parked = unpack(KEYS)
        local so_far = cjson.decode(ARGV[2])
        local read, gone = so_far.read, so_far.gone
        local function ends(length)
          return redis.sha1hex(redis.call('lindex', list, 0) or '') .. redis.sha1hex(redis.call('lindex', list, length - 1) or '')
        end
        if redis.call('get', owner) ~= so_far.token or redis.call('llen', copy) ~= read - gone
          or read > 0 and ends(read) ~= so_far.ends then return {'spoilt'} end

        for n = 3, #ARGV, 2 do edit(copy, ARGV[n] - read, ARGV[n + 1], nil, ARGV[n]) end
        if gaps > 0 then redis.call('lrem', copy, -gaps, GAP) end
        gone = gone + gaps
        local jobs = redis.call('lrange', list, read, read + so_far.size - 1)
        local head = redis.call('lindex', list, 0)
        for n, job in ipairs(jobs) do -- if the head left, a twin in its place would hide that
          if job == head and read + n > 1 then return {'spoilt'} end
        end
        if #jobs > 0 then redis.call('rpush', copy, unpack(jobs)) end
        redis.call('pexpire', owner, 3000)
        redis.call('pexpire', copy, 10000)
        redis.call('pexpire', aside, 10000)
        if read < so_far.length or read + #jobs < redis.call('llen', list) then
          local index = function (n) return read + n - 1 end
          return {'more', gone, ends(read + #jobs), #jobs, sift(jobs, so_far.sieve, index)}
        end

        if gone > 0 then
          if redis.call('zcard', parked) ~= so_far.parked or redis.call('zcard', aside) ~= so_far.parked + gone then return {'spoilt'} end
          redis.call('ltrim', notify, gone, -1)
        end
        for from, to in pairs({[copy] = list, [aside] = gone > 0 and parked or nil}) do
          redis.call('persist', from)
          redis.call('unlink', to)
          if redis.call('exists', from) == 1 then redis.call('rename', from, to) end
        end
        return {'done'}
        LUA;
    $parked = $stamp ? (yield from copy_parked($redis, $keys, $token)) : 0;
    $soFar = ['read' => 0, 'gone' => 0, 'size' => 4, 'length' => list_length($redis, $keys[3])] + compact('token', 'sieve', 'parked');
    for ($edits = []; ; yield) {
        $reply = lua($redis, $script, $keys, [$stamp, json_encode($soFar), ...in_turns(array_combine($at = array_keys($edits), $at), $edits)]);
        if ($reply[0] !== 'more' || ! $reply[3]) {
            return $reply[0] === 'done';
        }
        [, $gone, $ends, $jobs, $bytes, $kept] = $reply;
        $soFar = ['read' => $soFar['read'] + $jobs, 'size' => portion_after($jobs, $bytes)] + compact('gone', 'ends') + $soFar;
        $edits = $decide(array_column($kept, 1, 0));
    }
}

/** Starts the copy of the parked set with the jobs that it has already. Gives their number. */
function copy_parked(?string $redis, array $keys, string $token): \Generator
{
    $script = <<<'LUA'
        if redis.call('get', KEYS[3]) ~= ARGV[1] then return {0, 0} end
        local page, bytes = redis.call('zrange', KEYS[6], ARGV[2], ARGV[2] + ARGV[3] - 1, 'withscores'), 0
        for n = 1, #page, 2 do
          redis.call('zadd', KEYS[1], page[n + 1], page[n])
          bytes = bytes + #page[n]
        end
        redis.call('pexpire', KEYS[3], 3000)
        redis.call('pexpire', KEYS[1], 10000)
        return {#page / 2, bytes}
        LUA;
    for ([$copied, $size] = [0, 4]; ($page = lua($redis, $script, $keys, [$token, $copied, $size]))[0]; yield) {
        [$copied, $size] = [$copied + $page[0], portion_after(...$page)];
    }

    return $copied;
}
