<?php

// Replacing stored bytes as a journal says. Python writes the journal; this knows no name.
//
// After its first line, each line is [kind, sha1 of the old bytes, old, new], in base64. A line
// with no bytes says that they stay. The kinds are `job`, `batch` and `lock`.

namespace Deploykit\Probe;

const SLICE_SECONDS = 0.5; // the pause is renewed through this process, between slices

/** A function that gives an item's new bytes: false if it stays, null if it is not listed. */
function journal(string $path): \Closure
{
    static $files = [], $read = [], $offsets = [];
    ini_set('memory_limit', '-1');
    $file = $files[$path] ??= fopen($path, 'r');
    fseek($file, $at = $read[$path] ?? strlen(fgets($file)));
    for (; substr($line = (string) fgets($file), -1) === "\n"; $at += strlen($line)) {
        [$kind, $hash] = $entry = json_decode($line);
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
        $entry = json_decode(fgets($file));

        return base64_decode($entry[2]) === $old ? base64_decode($entry[3]) : null;
    };
}

/** Goes on with the walk of this name for one slice. Gives whether it has ended, and what it yielded. */
function in_slices(string $name, \Closure $begin): array
{
    static $walks = [];
    [$found, $bytes] = [[], 0];
    try {
        $walk = $walks[$name] ?? $begin();
        unset($walks[$name]);
        for ($until = microtime(true) + SLICE_SECONDS; $walk->valid(); $walk->next()) {
            if (microtime(true) > $until || $bytes > 4 << 20) {
                $walks[$name] = $walk;
                break;
            }
            foreach ($walk->current() as $item) {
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

/**
 * The stored items that the journal does not list, as [kind, bytes, whether it may be replaced].
 * A job that holds `unless`, and a batch, are passed over if they hold none of the `words`.
 */
function unlisted_items(array $arguments): array
{
    return in_slices("read {$arguments['walk']}", function () use ($arguments) {
        $newBytes = journal($arguments['journal']);
        foreach (stored_items($arguments) as [$kind, $items, $replace]) {
            $found = [];
            foreach ($items as $item) {
                $legible = $kind === 'batch' || strpos($item, $arguments['unless']) !== false;
                $mentions = array_filter($arguments['words'], fn ($word) => $word === '' || strpos($item, $word) !== false);
                if (($mentions || ! $legible) && $newBytes($kind, $item) === null) {
                    $found[] = [$kind, base64_encode($item), $replace !== null];
                }
            }
            yield $found;
        }
    });
}

/** Replaces every stored item that the journal lists. Any number of hosts may do so at once. */
function follow_journal(array $arguments): string
{
    [$ended] = in_slices("write {$arguments['journal']}", function () use ($arguments) {
        $newBytes = journal($arguments['journal']);
        foreach (stored_items($arguments) as [$kind, $items, $replace]) {
            $new = array_filter(array_map(fn ($item) => $newBytes($kind, $item), $replace ? $items : []));
            $new && $replace($new);
            yield [];
        }
    });

    return $ended ? 'done' : 'more';
}

/** Pages, as [kind, items, a function that takes new bytes under the items' keys, or null]. */
function stored_items(array $arguments): \Generator
{
    foreach ($arguments['connections'] as $name) {
        yield from keeps_rows($name) ? jobs_in_table($name) : jobs_in_redis($name, $arguments['none_runs']);
    }
    if ($arguments['batches']) {
        yield from batches_in_table();
    }
    foreach ($arguments['caches'] as $name) {
        yield from locks_in_cache($name, $arguments['locks']);
    }
}

/** What sets the jobs that fail from now on apart from those that have. */
function failure_mark(): array
{
    $table = failed_table();

    return ['id' => $table ? (int) unless_error(NO_TABLE, 0, fn () => $table->max('id')) : null, 'at' => time()];
}
