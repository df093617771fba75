<?php

// Moves files for a site that is one checkout. Arguments: the job, the checkout, the folder that
// is built aside, and the folder for this update's own files. git's lists are in the build's .git.

[, $job, $root, $aside, $update] = $argv;
const WHOLE = ['vendor', 'node_modules']; // replaced as one, so that no package is half new
const LARGEST_COPY = 20 << 20;
const MOST_COPIED = 2 << 30;

set_error_handler(function (int $level, string $message) {
    if (error_reporting() & $level & ~E_DEPRECATED) {
        throw new ErrorException($message);
    }
});

function say(string ...$fields): void
{
    echo "\n@deploykit ", array_shift($fields), ' ', bin2hex(implode("\0", $fields)."\0"), "\n";
}

function refuse(string $cause, string $fix): void
{
    say('refuse', $cause, $fix);
    exit(1);
}

function listed(string $name): array
{
    return preg_split('~/?\0~', file_get_contents("{$GLOBALS['aside']}/.git/$name"), -1, PREG_SPLIT_NO_EMPTY);
}

/** While the gate stands in for artisan, the real one is beside it. */
function live(string $path): string
{
    $root = $GLOBALS['root'];

    return $path === 'artisan' && is_file("$root/.artisan.ungated") ? "$root/.artisan.ungated" : "$root/$path";
}

function exists(string $file): bool
{
    clearstatcache();

    return is_link($file) || file_exists($file);
}

function is_folder(string $file): bool
{
    return exists($file) && ! is_link($file) && is_dir($file);
}

function in_whole(string $path): bool
{
    return in_array(explode('/', $path)[0], WHOLE, true);
}

function content(string $file): ?string
{
    if (! exists($file) || is_folder($file)) {
        return null;
    }

    return is_link($file) ? 'link '.readlink($file) : hash_file('sha256', $file);
}

/** The path itself, or every file and link beneath it. */
function leaves(string $base, string $path): Generator
{
    if (! is_folder("$base/$path")) {
        return yield $path;
    }
    foreach (array_diff(scandir("$base/$path"), ['.', '..']) as $name) {
        yield from leaves($base, "$path/$name");
    }
}

function make_room(string $file): void
{
    exists($file) && unlink($file);
    is_dir(dirname($file)) || mkdir(dirname($file), 0777, true);
}

function duplicate(string $from, string $to): void
{
    make_room($to);
    is_link($from) ? symlink(readlink($from), $to) : copy($from, $to) && chmod($to, fileperms($from) & 0777);
}

/** What lies in the way of a new file: anything at its place or above it that is not due to go. */
function obstacle(string $path, array $gone): ?string
{
    $root = $GLOBALS['root'];
    foreach (is_folder("$root/$path") ? leaves($root, $path) : [] as $leaf) {
        if (! isset($gone[$leaf])) {
            return $leaf;
        }
    }
    while (($path = dirname($path)) !== '.') {
        if (exists("$root/$path") && ! is_dir("$root/$path") && ! isset($gone[$path])) {
            return $path;
        }
    }

    return null;
}

/** Refuses if the commit would overwrite local work, and otherwise stages the commit's files. */
function check(string $root, string $aside, string $update): void
{
    $local = array_flip(array_merge(listed('dirty'), listed('added')));
    [$gone, $clashes, $seen] = [array_flip(listed('gone')), [], []];
    foreach (listed('changed') as $path) {
        $seen[$path] = $found = content(live($path));
        $overwrites = isset($local[$path]) && $found !== null && $found !== content("$aside/$path");
        $clashes[] = $overwrites ? $path : (isset($gone[$path]) ? null : obstacle($path, $gone));
        isset($gone[$path]) || in_whole($path) || duplicate("$aside/$path", "$update/new/$path");
    }
    if ($clashes = array_unique(array_filter($clashes, 'is_string'))) {
        refuse(
            'The new commit would overwrite local changes or untracked files: '
                .implode(', ', array_slice($clashes, 0, 5)).(count($clashes) > 5 ? ' and more.' : '.'),
            "In $root, commit and push them, move them away, or run `git stash`."
        );
    }
    file_put_contents("$update/seen", serialize($seen));
}

/** Gives the build the checkout's local changes and untracked files, which will run with it. */
function overlay(string $root, string $aside): void
{
    [$changed, $copied] = [array_flip(listed('changed')), 0];
    foreach (array_merge(listed('dirty-code'), listed('untracked')) as $entry) {
        foreach (isset($changed[$entry]) ? [] : leaves($root, $entry) as $path) {
            [$from, $to] = [live($path), "$aside/$path"];
            if (! exists($from)) {
                is_folder($to) || ! exists($to) || unlink($to);
            } elseif (is_link($from) || in_whole($path)) {
                duplicate($from, $to);
            } elseif (! is_file($from) || ! is_readable($from) || preg_match('/-(wal|shm|journal)$/', $path)) {
                continue;
            } elseif (filesize($from) > LARGEST_COPY || preg_match('/\.sqlite3?$/', $path)
                || file_get_contents($from, false, null, 0, 15) === 'SQLite format 3') {
                make_room($to);
                symlink($from, $to);
            } elseif (($copied += filesize($from)) > MOST_COPIED) {
                refuse("The checkout holds over 2 GiB of untracked files, such as $path.", 'List folders of data in `shared`.');
            } else {
                duplicate($from, $to);
            }
        }
    }
}

/** Stages what the build made, and writes down every path that the swap will replace. */
function stage(string $root, string $aside, string $update): void
{
    [$seen, $dirty] = [unserialize(file_get_contents("$update/seen")), array_flip(listed('dirty'))];
    $built = realpath($aside);
    $moves = ["$built/bootstrap/cache/views" => "$root/storage/framework/views", $built => $root];
    $quoted = fn (array $paths) => array_map(fn ($path) => addcslashes($path, "'\\"), $paths);
    foreach (listed('built') as $path) {
        [$from, $to] = ["$aside/$path", "$update/new/$path"];
        if (is_link($from) && ! exists("$root/$path")) {
            make_room($to);
            symlink(strtr(readlink($from), $moves), $to);
        } elseif (preg_match('~^bootstrap/cache/routes[^/]*$~', $path)) {
            continue; // its closures are signed with the build's paths in them, so it is made again
        } elseif (preg_match('~^bootstrap/cache/.*\.php$~', $path)) {
            // The config is there already, with the right permissions, if it may be cached at all.
            $path === 'bootstrap/cache/config.php' || duplicate($from, $to);
            $text = strtr(file_get_contents($from), array_combine($quoted(array_keys($moves)), $quoted($moves)));
            exists($to) && file_put_contents($to, $text);
        } elseif (! is_link($from)) {
            duplicate($from, $to);
            // A local change that the build wrote over counts as unseen, and so is kept.
            $seen += [$path => isset($dirty[$path]) ? null : content(live($path))];
        }
    }
    $caches = preg_grep('/\.php$/', @scandir("$root/bootstrap/cache") ?: []);
    $caches = array_map(fn ($name) => "bootstrap/cache/$name", $caches);
    $gone = array_merge(listed('gone'), array_diff($caches, listed('tracked-caches')));
    $gone = array_filter($gone, fn ($path) => ! in_whole($path) && content("$update/new/$path") === null);
    $new = [];
    foreach (array_diff(scandir("$update/new"), ['.', '..']) as $name) {
        $new = array_merge($new, in_whole($name) ? [$name] : iterator_to_array(leaves("$update/new", $name), false));
    }
    $going = array_flip($gone);
    foreach (array_merge($gone, $new) as $path) {
        if (! in_whole($path) && ! isset($going[$path]) && $clash = obstacle($path, $going)) {
            refuse("The build made $path, and $clash is in its way.", "Move $root/$clash away.");
        }
        for ($folder = "$root/$path"; ! is_dir($folder); $folder = dirname($folder));
        is_writable($folder) || refuse("$folder cannot be written.", 'Deploy as the user who owns the checkout.');
    }
    file_put_contents("$update/plan", serialize([$gone, $new, $seen]));
}

/** Each file changes in one rename. If one fails, those before it are put back. */
function swap(string $root, string $aside, string $update): void
{
    [$gone, $new, $seen] = unserialize(file_get_contents("$update/plan"));
    $undo = [];
    try {
        foreach (array_merge($gone, $new) as $number => $path) {
            [$file, $old, $next] = [live($path), "$update/old/$number", "$update/new/$path"];
            $stays = $number >= count($gone);
            $found = array_key_exists($path, $seen) && strpos($path, 'bootstrap/cache/') !== 0 ? content($file) : null;
            if ($found !== null && $found !== $seen[$path] && $found !== content($next)) {
                duplicate($file, getenv('KEPT')."/$path");
            }
            if (exists($file)) {
                ($stays && ! is_folder($file) && @link($file, $old)) || rename($file, $old);
            }
            $undo[] = [$file, $old, $next, $stays];
            if ($stays) {
                is_dir(dirname($file)) || mkdir(dirname($file), 0777, true);
                // Blade and OPcache go by the time, and may have read the old file a moment ago.
                is_link($next) || touch($next);
                rename($next, $file);
            }
            for ($up = dirname($path); ! $stays && ! in_array($up, ['.', 'bootstrap/cache'], true) && @rmdir("$root/$up"); ) {
                $up = dirname($up);
            }
        }
    } catch (Throwable $error) {
        echo "$path: {$error->getMessage()}\n";
        foreach (array_reverse($undo) as [$file, $old, $next, $stays]) {
            if ($stays && ! exists($next) && (is_folder($file) || ! exists($old))) {
                rename($file, $next);
            }
            if (exists($old)) {
                is_dir(dirname($file)) || mkdir(dirname($file), 0777, true);
                is_folder($file) && @rmdir($file);
                rename($old, $file);
            }
        }
        unlink(getenv('UNFINISHED'));
        echo "The files were put back as they were.\n";
        exit(1);
    }
}

$job($root, $aside, $update);
