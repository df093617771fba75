<?php

// Files that last only as long as the agent.

namespace Deploykit\Agent;

/**
 * Takes another tool's lock, which is the mere presence of a file. Null once it is ours, or else
 * what its holder wrote. Call it under our own lock: a file that holds `mark` is then a leftover.
 */
function hold_file(object $step): ?string
{
    static $guards = [];
    strpos((string) @file_get_contents($step->path), $step->mark) === false || unlink($step->path);
    if (! $file = @fopen($step->path, 'xe')) {
        clearstatcache();
        file_exists($step->path) || fail("cannot write $step->path");

        return (string) @file_get_contents($step->path, false, null, 0, 200);
    }
    if (! @fwrite($file, "$step->holder\n")) {
        unlink($step->path);
        fail("cannot write $step->path");
    }
    register_shutdown_function(fn () => @file_get_contents($step->path) === "$step->holder\n" && @unlink($step->path));
    // If we are killed, this shell sees the end of its input.
    $guard = 'read -r _; [ "$(cat "$FILE")" != "$HOLDER" ] || rm -f "$FILE"';
    $env = (object) ['FILE' => $step->path, 'HOLDER' => $step->holder];
    $guards[] = new Child(['setsid', 'sh', '-c', $guard], [['pipe', 'r']], '/', $env);

    return null;
}

/** Adds bytes to a private file, which is removed when we end. */
function receive(object $step): void
{
    static $files = [];
    if (! isset($files[$step->path])) {
        make_folder_for($step->path);
        $mask = umask(0077);
        $file = @fopen($step->path, 'we');
        umask($mask);
        $file || fail("cannot write $step->path");
        $files[$step->path] = true;
        register_shutdown_function(fn () => @unlink($step->path));
    }
    $bytes = base64_decode($step->bytes);
    @file_put_contents($step->path, $bytes, FILE_APPEND) === strlen($bytes) || fail("cannot write $step->path");
}
