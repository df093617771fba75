<?php

namespace Deploykit\Agent;

/** Steps that take and give up the site's lock, and that of another tool. */
final class Locks
{
    /** @var resource|false|null */
    private static $file;
    /** @var Child[] Kept so that their input stays open. */
    private static array $cleaners = [];

    /** Null once the lock is ours, or else what its holder wrote. The kernel frees it when we end. */
    public static function lock(string $path, string $holder, float $seconds): \Generator
    {
        Files::makeFolderFor($path);
        self::$file = self::$file ?: Files::withMask(Files::SHARED, fn () => @fopen($path, 'c+e'));
        if (! self::$file) {
            throw Failure::cannot("write $path");
        }
        $until = now() + $seconds;
        while (! flock(self::$file, LOCK_EX | LOCK_NB)) {
            if (now() >= $until) {
                $other = file_get_contents($path);
                if ($other !== '' || now() > $until + 1) { // it may be just about to write its name
                    return $other;
                }
            }
            yield 0.02;
        }
        ftruncate(self::$file, 0);
        fwrite(self::$file, $holder);

        return null;
    }

    /** Gives up the lock, for an agent that has only waiting left to do. */
    public static function unlock(string $path): void
    {
        if (self::$file && stream_get_meta_data(self::$file)['uri'] === $path) {
            flock(self::$file, LOCK_UN);
        }
    }

    /** Takes it back after `unlock`, if it is free. */
    public static function retake(): bool
    {
        return flock(self::$file, LOCK_EX | LOCK_NB);
    }

    /** Waits up to `seconds` while the lock is held by one whose text has `holder` in it. */
    public static function awaitUnlock(string $path, string $holder, float $seconds): \Generator
    {
        $file = @fopen($path, 're');
        if (! $file) {
            return;
        }
        $until = now() + $seconds;
        while (now() < $until && strpos(Files::text($path), $holder) !== false && ! flock($file, LOCK_SH | LOCK_NB)) {
            yield 0.01;
        }
        fclose($file);
    }

    /**
     * Takes another tool's lock, which is the mere presence of a file. Null once it is ours, or else
     * what its holder wrote. Call it under our own lock: a file that holds `mark` is then a leftover.
     */
    public static function holdFile(string $path, string $holder, string $mark): ?string
    {
        if (strpos(Files::text($path), $mark) !== false) {
            unlink($path);
        }
        $file = @fopen($path, 'xe');
        if (! $file) {
            clearstatcache();
            if (! file_exists($path)) {
                throw Failure::cannot("write $path");
            }

            return (string) @file_get_contents($path, false, null, 0, 200);
        }
        if (! @fwrite($file, "$holder\n")) {
            unlink($path);
            throw Failure::cannot("write $path");
        }
        self::removeWhenWeEnd($path, $holder);

        return null;
    }

    private static function removeWhenWeEnd(string $path, string $holder): void
    {
        register_shutdown_function(function () use ($path, $holder): void {
            if (Files::text($path) === "$holder\n") {
                @unlink($path);
            }
        });
        // If we are killed, this shell sees the end of its input.
        $argv = ['setsid', 'sh', '-c', 'read -r _; [ "$(cat "$FILE")" != "$HOLDER" ] || rm -f "$FILE"'];
        self::$cleaners[] = new Child($argv, [['pipe', 'r']], '/', ['FILE' => $path, 'HOLDER' => $holder]);
    }
}
