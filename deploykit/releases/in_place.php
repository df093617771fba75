<?php

// Moves files for a site that is one checkout. Arguments: the job, the checkout, the folder that
// is built aside, and the folder for this update's own files. git's lists are in the build's .git.

/** Files and folders. No link is followed. */
final class Disk
{
    public static function exists(string $file): bool
    {
        clearstatcache();

        return is_link($file) || file_exists($file);
    }

    public static function isFolder(string $file): bool
    {
        return self::exists($file) && ! is_link($file) && is_dir($file);
    }

    /** A text that differs if the files do. Null for a folder, or for nothing. */
    public static function content(string $file): ?string
    {
        if (! self::exists($file) || self::isFolder($file)) {
            return null;
        }

        return is_link($file) ? 'link '.readlink($file) : hash_file('sha256', $file);
    }

    public static function names(string $folder): array
    {
        return array_diff(scandir($folder), ['.', '..']);
    }

    /** The path itself, or every file and link beneath it. */
    public static function leaves(string $base, string $path): Generator
    {
        if (! self::isFolder("$base/$path")) {
            yield $path;

            return;
        }
        foreach (self::names("$base/$path") as $name) {
            yield from self::leaves($base, "$path/$name");
        }
    }

    public static function makeFolderFor(string $file): void
    {
        if (! is_dir(dirname($file))) {
            mkdir(dirname($file), 0777, true);
        }
    }

    public static function link(string $target, string $file): void
    {
        self::makeRoom($file);
        symlink($target, $file);
    }

    public static function duplicate(string $from, string $to): void
    {
        self::makeRoom($to);
        if (is_link($from)) {
            symlink(readlink($from), $to);
        } elseif (copy($from, $to)) {
            chmod($to, fileperms($from) & 0777);
        }
    }

    private static function makeRoom(string $file): void
    {
        if (self::exists($file)) {
            unlink($file);
        }
        self::makeFolderFor($file);
    }
}

/** The jobs, in their order. Paths are relative to the checkout, and to the build. */
final class Update
{
    private const WHOLE = ['vendor', 'node_modules']; // replaced as one, so that no package is half new
    private const LARGEST_COPY = 20 << 20;
    private const MOST_COPIED = 2 << 30;

    private string $root;
    private string $aside;
    private string $update;
    private int $copied = 0;

    public function __construct(string $root, string $aside, string $update)
    {
        $this->root = $root;
        $this->aside = $aside;
        $this->update = $update;
    }

    /** Refuses if the commit would overwrite local work, and otherwise stages the commit's files. */
    public function check(): void
    {
        $local = array_flip($this->listed('dirty', 'added'));
        $gone = array_flip($this->listed('gone'));
        $clashes = [];
        $seen = [];
        foreach ($this->listed('changed') as $path) {
            $seen[$path] = $found = Disk::content($this->live($path));
            if (isset($local[$path]) && $found !== null && $found !== Disk::content("$this->aside/$path")) {
                $clashes[] = $path;
            } elseif (! isset($gone[$path])) {
                $clashes[] = $this->obstacle($path, $gone);
            }
            if (! isset($gone[$path]) && ! self::inWhole($path)) {
                Disk::duplicate("$this->aside/$path", $this->staged($path));
            }
        }
        if ($clashes = array_unique(array_filter($clashes, 'is_string'))) {
            self::refuse(
                'The new commit would overwrite local changes or untracked files: '
                    .implode(', ', array_slice($clashes, 0, 5)).(count($clashes) > 5 ? ' and more.' : '.'),
                "In $this->root, commit and push them, move them away, or run `git stash`."
            );
        }
        file_put_contents("$this->update/seen", serialize($seen));
    }

    /** Gives the build the checkout's local changes and untracked files, which will run with it. */
    public function overlay(): void
    {
        $changed = array_flip($this->listed('changed'));
        foreach ($this->listed('dirty-code', 'untracked') as $entry) {
            foreach (isset($changed[$entry]) ? [] : Disk::leaves($this->root, $entry) as $path) {
                $this->giveToBuild($path);
            }
        }
    }

    /** Stages what the build made, and writes down every path that the swap will replace. */
    public function stage(): void
    {
        $seen = $this->stageBuilt(unserialize(file_get_contents("$this->update/seen")));
        $gone = $this->gonePaths();
        $new = $this->newPaths();
        $going = array_flip($gone);
        foreach (array_merge($gone, $new) as $path) {
            if (! self::inWhole($path) && ! isset($going[$path]) && $clash = $this->obstacle($path, $going)) {
                self::refuse("The build made $path, and $clash is in its way.", "Move $this->root/$clash away.");
            }
            $this->requireWritable($path);
        }
        file_put_contents("$this->update/plan", serialize([$gone, $new, $seen]));
    }

    /** Each file changes in one rename. If one fails, those before it are put back. */
    public function swap(): void
    {
        [$gone, $new, $seen] = unserialize(file_get_contents("$this->update/plan"));
        $undo = [];
        try {
            foreach (array_merge($gone, $new) as $number => $path) {
                [$file, $old, $next] = [$this->live($path), "$this->update/old/$number", $this->staged($path)];
                $stays = $number >= count($gone);
                $this->keepIfEdited($path, $seen);
                self::setAside($file, $old, $stays);
                $undo[] = [$file, $old, $next, $stays];
                if ($stays) {
                    self::moveIn($next, $file);
                } else {
                    $this->removeEmptyFoldersAbove($path);
                }
            }
        } catch (Throwable $error) {
            echo "$path: {$error->getMessage()}\n";
            foreach (array_reverse($undo) as $move) {
                self::putBack(...$move);
            }
            unlink(getenv('UNFINISHED'));
            echo "The files were put back as they were.\n";
            exit(1);
        }
    }

    private function giveToBuild(string $path): void
    {
        [$from, $to] = [$this->live($path), "$this->aside/$path"];
        if (! Disk::exists($from)) {
            if (Disk::exists($to) && ! Disk::isFolder($to)) {
                unlink($to);
            }
        } elseif (is_link($from) || self::inWhole($path)) {
            Disk::duplicate($from, $to);
        } elseif (! is_file($from) || ! is_readable($from) || preg_match('/-(wal|shm|journal)$/', $path)) {
            return;
        } elseif (filesize($from) > self::LARGEST_COPY || self::isDatabase($from)) {
            Disk::link($from, $to);
        } else {
            $this->copied += filesize($from);
            if ($this->copied > self::MOST_COPIED) {
                self::refuse(
                    "The checkout holds over 2 GiB of untracked files, such as $path.",
                    'List folders of data in `shared`.'
                );
            }
            Disk::duplicate($from, $to);
        }
    }

    /** The files that have changed since the build began, which is the first of the times. */
    private function built(): Generator
    {
        $times = file("$this->aside/.git/times");
        foreach (array_values($this->listed('all')) as $number => $path) {
            if (strcmp($times[$number + 1], $times[0]) > 0) {
                yield substr($path, strlen('./'));
            }
        }
    }

    /** Adds to `$seen` what the checkout holds now in the place of each file. */
    private function stageBuilt(array $seen): array
    {
        $dirty = array_flip($this->listed('dirty'));
        $built = realpath($this->aside);
        $moves = ["$built/bootstrap/cache/views" => "$this->root/storage/framework/views", $built => $this->root];
        foreach ($this->built() as $path) {
            $from = "$this->aside/$path";
            if (is_link($from) && ! Disk::exists("$this->root/$path")) {
                Disk::link(strtr(readlink($from), $moves), $this->staged($path));
            } elseif (preg_match('~^bootstrap/cache/routes[^/]*$~', $path)) {
                continue; // its closures are signed with the build's paths in them, so it is made again
            } elseif (preg_match('~^bootstrap/cache/.*\.php$~', $path)) {
                $this->stageCache($path, $moves);
            } elseif (! is_link($from)) {
                Disk::duplicate($from, $this->staged($path));
                // A local change that the build wrote over counts as unseen, and so is kept.
                $seen += [$path => isset($dirty[$path]) ? null : Disk::content($this->live($path))];
            }
        }

        return $seen;
    }

    /** `$moves` gives the checkout's folder for each of the build's. */
    private function stageCache(string $path, array $moves): void
    {
        [$from, $to] = ["$this->aside/$path", $this->staged($path)];
        // The config is there already, with the right permissions, if it may be cached at all.
        if ($path !== 'bootstrap/cache/config.php') {
            Disk::duplicate($from, $to);
        }
        $quoted = fn (array $folders) => array_map(fn ($folder) => addcslashes($folder, "'\\"), $folders);
        $text = strtr(file_get_contents($from), array_combine($quoted(array_keys($moves)), $quoted($moves)));
        if (Disk::exists($to)) {
            file_put_contents($to, $text);
        }
    }

    /** What the commit removes, and the caches that the build has not made again. */
    private function gonePaths(): array
    {
        $caches = preg_grep('/\.php$/', @scandir("$this->root/bootstrap/cache") ?: []);
        $caches = array_map(fn ($name) => "bootstrap/cache/$name", $caches);
        $gone = array_merge($this->listed('gone'), array_diff($caches, $this->listed('tracked-caches')));

        return array_filter($gone, fn ($path) => ! self::inWhole($path) && ! Disk::content($this->staged($path)));
    }

    private function newPaths(): array
    {
        $new = [];
        foreach (Disk::names("$this->update/new") as $name) {
            foreach (self::inWhole($name) ? [$name] : Disk::leaves("$this->update/new", $name) as $path) {
                $new[] = $path;
            }
        }

        return $new;
    }

    /** What lies in the way of a new file: anything at its place or above it that is not due to go. */
    private function obstacle(string $path, array $gone): ?string
    {
        foreach (Disk::isFolder("$this->root/$path") ? Disk::leaves($this->root, $path) : [] as $leaf) {
            if (! isset($gone[$leaf])) {
                return $leaf;
            }
        }
        while (($path = dirname($path)) !== '.') {
            if (Disk::exists("$this->root/$path") && ! is_dir("$this->root/$path") && ! isset($gone[$path])) {
                return $path;
            }
        }

        return null;
    }

    private function requireWritable(string $path): void
    {
        $folder = "$this->root/$path";
        while (! is_dir($folder)) {
            $folder = dirname($folder);
        }
        if (! is_writable($folder)) {
            self::refuse("$folder cannot be written.", 'Deploy as the user who owns the checkout.');
        }
    }

    /** Someone may have changed the file since it was `$seen`. */
    private function keepIfEdited(string $path, array $seen): void
    {
        if (! array_key_exists($path, $seen) || strpos($path, 'bootstrap/cache/') === 0) {
            return;
        }
        $found = Disk::content($this->live($path));
        if ($found !== null && $found !== $seen[$path] && $found !== Disk::content($this->staged($path))) {
            Disk::duplicate($this->live($path), getenv('KEPT')."/$path");
        }
    }

    /** A file that `$stays` gets a second name where possible, so that it is never missing. */
    private static function setAside(string $file, string $old, bool $stays): void
    {
        if (! Disk::exists($file)) {
            return;
        }
        $linked = $stays && ! Disk::isFolder($file) && @link($file, $old);
        if (! $linked) {
            rename($file, $old);
        }
    }

    private static function moveIn(string $next, string $file): void
    {
        Disk::makeFolderFor($file);
        // Blade and OPcache go by the time, and may have read the old file a moment ago.
        if (! is_link($next)) {
            touch($next);
        }
        rename($next, $file);
    }

    private function removeEmptyFoldersAbove(string $path): void
    {
        $folder = dirname($path);
        while (! in_array($folder, ['.', 'bootstrap/cache'], true) && @rmdir("$this->root/$folder")) {
            $folder = dirname($folder);
        }
    }

    private static function putBack(string $file, string $old, string $next, bool $stays): void
    {
        if ($stays && ! Disk::exists($next) && (Disk::isFolder($file) || ! Disk::exists($old))) {
            rename($file, $next);
        }
        if (Disk::exists($old)) {
            Disk::makeFolderFor($file);
            if (Disk::isFolder($file)) {
                @rmdir($file);
            }
            rename($old, $file);
        }
    }

    /** The paths in these lists of git's. */
    private function listed(string ...$lists): array
    {
        $read = fn (string $list) => file_get_contents("$this->aside/.git/$list");
        $split = fn (string $list) => preg_split('~/?\0~', $read($list), -1, PREG_SPLIT_NO_EMPTY);

        return array_merge(...array_map($split, $lists));
    }

    /** While the gate stands in for artisan, the real one is beside it. */
    private function live(string $path): string
    {
        $ungated = "$this->root/.artisan.ungated";

        return $path === 'artisan' && is_file($ungated) ? $ungated : "$this->root/$path";
    }

    private function staged(string $path): string
    {
        return "$this->update/new/$path";
    }

    private static function inWhole(string $path): bool
    {
        return in_array(explode('/', $path)[0], self::WHOLE, true);
    }

    private static function isDatabase(string $file): bool
    {
        return preg_match('/\.sqlite3?$/', $file) || file_get_contents($file, false, null, 0, 15) === 'SQLite format 3';
    }

    /** In the form that deploykit/releases/replies.py reads. */
    private static function refuse(string $cause, string $fix): void
    {
        echo "\n@deploykit refuse ", bin2hex("$cause\0$fix\0"), "\n";
        exit(1);
    }
}

set_error_handler(function (int $level, string $message): void {
    if (error_reporting() & $level & ~E_DEPRECATED) {
        throw new ErrorException($message);
    }
});
[, $job, $root, $aside, $update] = $argv;
(new Update($root, $aside, $update))->$job();
