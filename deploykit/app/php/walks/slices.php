<?php

// Walking the waiting jobs a page at a time, for parking and for renames.
//
// A sieve is {unless, words}. It keeps a job that holds one of the words, or lacks `unless`.

namespace Deploykit\Probe;

const SLICE_SECONDS = 0.4; // the pause is renewed through this process, between slices
const EVERY_JOB = ['unless' => '', 'words' => ['']];
const JOBS_PER_SCRIPT = 900; // of four arguments at most; ElastiCache Serverless takes 3,999 in a command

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
