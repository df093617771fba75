<?php

// Walking the waiting jobs a page at a time, for parking and for renames.
//
// A sieve is {unless, words}. It keeps a job that holds one of the words, or lacks `unless`.

namespace Deploykit\Probe;

const SLICE_SECONDS = 0.4; // the pause is renewed through this process, between slices
const EVERY_JOB = ['unless' => '', 'words' => ['']];
const WORTH_A_BOOKMARK = 2000; // jobs in a list
const JOBS_PER_SCRIPT = 900; // of four arguments at most; ElastiCache Serverless takes 3,999 in a command

/** Lua for `sift`, which gives the size of all the jobs, and the kept ones as {label, job}. */
const SIFT_LUA = <<<'LUA'
    local function is_kept(job, sieve)
      for _, word in ipairs(sieve.words) do
        if job:find(word, 1, true) then return true end
      end
      return not job:find(sieve.unless, 1, true)
    end
    local function sift(jobs, sieve, label)
      local kept, bytes = {}, 0
      for n, job in ipairs(jobs) do
        bytes = bytes + #job
        if is_kept(job, sieve) then kept[#kept + 1] = {label(n), job} end
      end
      return bytes, kept
    end

    LUA;

function is_kept(string $job, array $sieve): bool
{
    $holds = fn (string $word) => $word === '' || strpos($job, $word) !== false;

    return array_filter($sieve['words'], $holds) || ! $holds($sieve['unless']);
}

/** Goes on with the walk of this name for one slice. Gives whether it has ended, and what it yielded. */
function in_slices(string $name, \Closure $begin): array
{
    static $walks = [];
    [$found, $bytes] = [[], 0];
    try {
        $walk = $walks[$name] ?? $begin();
        unset($walks[$name]); // one that throws starts over
        for ($until = microtime(true) + SLICE_SECONDS; $walk->valid(); $walk->next()) {
            if (microtime(true) > $until || $bytes > 4 << 20) {
                $walks[$name] = $walk;
                break;
            }
            foreach ($walk->current() ?? [] as $item) {
                $bytes += strlen($item[1]);
                $found[] = $item;
            }
        }
    } catch (\Throwable $e) {
        // Laravel adds the query, with the jobs in it.
        throw new \RuntimeException(preg_split('/ \((Connection|SQL): |\n/', $e->getMessage())[0]);
    }

    return [! isset($walks[$name]), $found];
}

/** How many jobs to fetch after these. Jobs can be huge, so it is few until they have proved small. */
function next_portion(array $payloads, int $most = 500): int
{
    return portion_after(count($payloads), array_sum(array_map('strlen', $payloads)), $most);
}

function portion_after(int $jobs, int $bytes, int $most = 500): int
{
    return (int) max(1, min($most, 4 * $jobs + 4, $jobs * (2 << 20) / max($bytes, 1) ?: 8));
}

/** Splits the jobs that are to be a script's arguments. They keep their keys. */
function per_script(array $jobs, int $most = JOBS_PER_SCRIPT): array
{
    return array_chunk($jobs, min($most, JOBS_PER_SCRIPT), true);
}

/** Pages of [score, job]. A compactly stored set comes in one, whatever its size. */
function set_pages(?string $redis, string $key, array $sieve): \Generator
{
    $read = SIFT_LUA.<<<'LUA'
        if redis.call('type', KEYS[1]).ok ~= 'zset' then return {'0', 0, 0, {}} end
        local page, jobs = redis.call('zscan', KEYS[1], ARGV[1], 'count', ARGV[2]), {}
        for n = 1, #page[2] / 2 do jobs[n] = page[2][2 * n - 1] end
        return {page[1], #jobs, sift(jobs, cjson.decode(ARGV[3]), function (n) return page[2][2 * n] end)}
        LUA;
    [$cursor, $size] = ['0', 4];
    do {
        [$cursor, $jobs, $bytes, $kept] = lua($redis, $read, [$key], [$cursor, $size, json_encode($sieve)]);
        yield $kept;
        $size = portion_after($jobs, $bytes);
    } while ((string) $cursor !== '0');
}

function list_length(?string $redis, string $key): int
{
    return lua($redis, "return redis.call('type', KEYS[1]).ok == 'list' and redis.call('llen', KEYS[1]) or 0", [$key]);
}

/**
 * Pages of jobs by their index. From the tail, since a job only ever moves towards the head: none
 * can slip past. It ends at a bookmark, if that is still there.
 */
function list_pages(?string $redis, string $key, array $sieve, array $bookmark = [], int $most = 500): \Generator
{
    $read = SIFT_LUA.<<<'LUA'
        local first, jobs, ended = tonumber(ARGV[1]), redis.call('lrange', KEYS[1], ARGV[1], ARGV[2]), 0
        for n, job in ipairs(ARGV[4] and jobs or {}) do
          local at = first + n - 1
          if job == ARGV[4] and at <= tonumber(ARGV[5]) then
            local run = redis.call('lrange', KEYS[1], math.max(0, at - 7), at)
            if redis.sha1hex(table.concat(run)) == ARGV[6] then ended = 1 end
          end
        end
        local unread = ended == 1 and 0 or math.min(first, redis.call('llen', KEYS[1]))
        return {unread, #jobs, sift(jobs, cjson.decode(ARGV[3]), function (n) return first + n - 1 end)}
        LUA;
    for ([$end, $size] = [list_length($redis, $key), 4]; $end > 0; $end = $unread) {
        $first = max(0, $end - $size);
        [$unread, $jobs, $bytes, $kept] = lua($redis, $read, [$key], [$first, $end - 1, json_encode($sieve), ...$bookmark]);
        yield [$first, $end - 1] => array_column($kept, 1, 0);
        $size = portion_after($jobs, $bytes, $most);
    }
}

/** Where a long list ends now: its last job, that job's index, and a hash of the last eight. */
function bookmark(?string $redis, string $key): array
{
    $script = <<<'LUA'
        local length = redis.call('llen', KEYS[1])
        if length < tonumber(ARGV[1]) then return {} end
        local run = redis.call('lrange', KEYS[1], -8, -1)
        if not run[8]:find('"uuid":', 1, true) then return {} end -- its like may come again
        return {run[8], length - 1, redis.sha1hex(table.concat(run))}
        LUA;

    return lua($redis, $script, [$key], [WORTH_A_BOOKMARK]);
}
