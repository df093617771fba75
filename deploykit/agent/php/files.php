<?php

namespace Deploykit\Agent;

/** Steps that write and read the agent's files: records, holds, the lease, journals and uploads. */
final class Files
{
    public const SHARED = 0002; // deploys may log in as different users, and workers run as yet another
    private const SECRET = 0077;

    /** @var true[] By path. */
    private static array $received = [];

    /** Appends a line of JSON, with this host's time in `at`. */
    public static function append(string $path, object $entry): void
    {
        if (! is_dir(dirname($path))) {
            mkdir(dirname($path));
        }
        file_put_contents($path, encode((array) $entry + ['at' => round(microtime(true), 3)])."\n", FILE_APPEND);
    }

    /** @param mixed $content Written as JSON, whole or not at all. */
    public static function put(string $path, $content): void
    {
        $file = self::withMask(self::SHARED, function () use ($path) {
            self::makeFolderFor($path);

            return @fopen("$path.new", 'we');
        });
        $text = encode($content)."\n";
        if (! $file || @fwrite($file, $text) !== strlen($text)) {
            throw Failure::cannot("write $path");
        }
        if (function_exists('fsync')) {
            fsync($file);
        }
        rename("$path.new", $path);
        if (function_exists('fsync')) {
            fsync(fopen(dirname($path), 're'));
        }
    }

    /** Adds to a file that outlives the agent, and that only this user can read. */
    public static function keep(string $path, string $text): void
    {
        clearstatcache();
        if (! is_file($path)) {
            self::withMask(self::SHARED, fn () => @mkdir(dirname($path), 0777, true));
            $made = self::withMask(self::SECRET, fn () => @touch($path));
            // A folder's default ACL overrules the mask.
            if (! $made || ! @chmod($path, 0600)) {
                throw Failure::cannot("write $path");
            }
        }
        self::add($path, $text);
    }

    /** Adds `bytes`, which are in base64, to a private file that is removed when we end. */
    public static function receive(string $path, string $bytes): void
    {
        if (! isset(self::$received[$path])) {
            self::makeFolderFor($path);
            if (! self::withMask(self::SECRET, fn () => @fopen($path, 'we'))) {
                throw Failure::cannot("write $path");
            }
            self::$received[$path] = true;
            register_shutdown_function(fn () => @unlink($path));
        }
        self::add($path, base64_decode($bytes));
    }

    /** The name and the text of each JSON file. */
    public static function readAll(string $folder): array
    {
        $names = array_values(preg_grep('/\.json$/D', @scandir($folder) ?: []));

        return array_map(fn ($name) => [$name, self::text("$folder/$name")], $names);
    }

    /** Moves a file's time `seconds` into the future. Any user may look at it. */
    public static function extend(string $path, float $seconds): void
    {
        // Through a rename, because a file that is being created has the present time for a moment.
        touch("$path.new", (int) ceil(microtime(true) + $seconds));
        rename("$path.new", $path);
        clearstatcache();
        @chmod(dirname($path), fileperms(dirname($path)) | 0111);
    }

    public static function tryLink(string $path): void
    {
        @unlink($path);
        if (! @symlink('.', $path)) {
            throw Failure::cannot("create $path");
        }
        unlink($path);
    }

    public static function remove(string $path): void
    {
        clearstatcache();
        if (file_exists($path)) {
            unlink($path);
        }
    }

    /** Empty if it cannot be read. */
    public static function text(string $path): string
    {
        return (string) @file_get_contents($path);
    }

    /** Another deploy may be making it just now. */
    public static function makeFolderFor(string $file): void
    {
        $folder = dirname($file);
        if (! is_dir($folder) && ! @mkdir($folder, 0777, true) && ! is_dir($folder)) {
            throw Failure::cannot("create $folder");
        }
    }

    /** @return mixed What `$work` gives. */
    public static function withMask(int $mask, \Closure $work)
    {
        $before = umask($mask);
        try {
            return $work();
        } finally {
            umask($before);
        }
    }

    private static function add(string $path, string $bytes): void
    {
        if (@file_put_contents($path, $bytes, FILE_APPEND) !== strlen($bytes)) {
            throw Failure::cannot("write $path");
        }
    }
}
