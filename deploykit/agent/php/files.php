<?php

// The files that the agent keeps: the lock, the record and the gate.

namespace Deploykit\Agent;

/** Null once the lock is ours, or else what its holder wrote. The kernel frees it when we end. */
function lock(object $step): \Generator
{
    static $file;
    make_folder_for($step->path);
    if (! $file) {
        // Deploys may log in as different users, who then share this file.
        $mask = umask(0002);
        $file = @fopen($step->path, 'c+e');
        umask($mask);
        $file || fail("cannot write $step->path");
    }
    for ($until = now() + $step->seconds; ! flock($file, LOCK_EX | LOCK_NB); yield 0.02) {
        if (now() >= $until && ($holder = file_get_contents($step->path)) !== '' || now() > $until + 1) {
            return $holder ?? '';
        }
    }
    ftruncate($file, 0);
    fwrite($file, $step->holder);

    return null;
}

/** Another deploy may be making it just now. */
function make_folder_for(string $file): void
{
    is_dir(dirname($file)) || @mkdir(dirname($file), 0777, true) || is_dir(dirname($file)) || fail('cannot create '.dirname($file));
}

function fail(string $what): void
{
    throw new Failure($what.': '.preg_replace('/^.*: /', '', error_get_last()['message'] ?? 'failed'));
}

/** Appends a line of JSON, with this host's time in `at`. */
function append(object $step): void
{
    is_dir(dirname($step->path)) || mkdir(dirname($step->path));
    file_put_contents($step->path, encode((array) $step->entry + ['at' => round(microtime(true), 3)])."\n", FILE_APPEND);
}

function put(object $step): void
{
    $mask = umask(0002); // deploys may log in as different users, and workers run as yet another
    try {
        make_folder_for($step->path);
        $file = @fopen("$step->path.new", 'we');
    } finally {
        umask($mask);
    }
    $text = encode($step->content)."\n";
    $file && @fwrite($file, $text) === strlen($text) || fail("cannot write $step->path");
    function_exists('fsync') && fsync($file);
    rename("$step->path.new", $step->path);
    function_exists('fsync') && fsync(fopen(dirname($step->path), 're'));
}

function read_all(object $step): array
{
    $names = preg_grep('/\.json$/D', @scandir($step->folder) ?: []);

    return array_map(fn ($name) => [$name, (string) @file_get_contents("$step->folder/$name")], array_values($names));
}

/** Moves a file's time `seconds` into the future. Any user may look at it. */
function extend(object $step): void
{
    // Through a rename, because a file that is being created has the present time for a moment.
    touch("$step->path.new", (int) ceil(microtime(true) + $step->seconds));
    rename("$step->path.new", $step->path);
    clearstatcache();
    @chmod(dirname($step->path), fileperms(dirname($step->path)) | 0111);
}

function try_link(object $step): void
{
    @unlink($step->path);
    @symlink('.', $step->path) || fail("cannot create $step->path");
    unlink($step->path);
}

function remove(object $step): void
{
    clearstatcache();
    file_exists($step->path) && unlink($step->path);
}

/** Replaces a PHP script with a wrapper that carries its code. The original stays as `backup`. */
function wrap(object $step): void
{
    clearstatcache();
    if (! file_exists($step->path)) {
        return;
    }
    if (! file_exists($step->backup) && ! @link($step->path, $step->backup)) {
        copy($step->path, "$step->backup.new");
        chmod("$step->backup.new", fileperms($step->path));
        rename("$step->backup.new", $step->backup);
    }
    $original = base64_encode(file_get_contents($step->backup));
    file_put_contents("$step->backup.new", str_replace($step->placeholder, $original, $step->wrapper));
    chmod("$step->backup.new", fileperms($step->backup) | 0444);
    rename("$step->backup.new", $step->path);
}

function unwrap(object $step): void
{
    clearstatcache(true);
    $spare = $step->spare;
    $startsWorkers = fn () => $spare->always || array_filter(matching($spare->while), fn ($pid) => trim(proc($pid, 'comm')) !== $spare->unless);
    $needed = $spare && (read_all((object) ['folder' => $spare->holds])
        || realpath($spare->current) !== realpath(dirname($step->path)) && $startsWorkers());
    if (file_exists($step->backup) && ! $needed) {
        rename($step->backup, $step->path);
        @unlink($step->backup); // rename() leaves both names if the wrapper never took its place
    }
    @unlink("$step->backup.new");
}
