<?php

// Reading a journal. After its first line, each line is [kind, sha1 of the old bytes, old, new], in
// base64. A line with no bytes says that they stay. The kinds are `job`, `batch` and `lock`.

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
        if (isset($entry[3])) {
            $offsets[$path][$kind.sha1(base64_decode($entry[3]))] ??= false;
        }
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
