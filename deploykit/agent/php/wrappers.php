<?php

namespace Deploykit\Agent;

/** Steps that put a wrapper, such as the gate, in the place of a PHP script, and take it away again. */
final class Wrappers
{
    private const GATE_MARK = '// deploykit gate, format 1';

    /** @var true[] By the folders whose artisan `follow` has wrapped. */
    private static array $followed = [];

    /** The wrapper carries the script's code at `placeholder`. The original stays as `backup`. */
    public static function wrap(string $path, string $backup, string $wrapper, string $placeholder): void
    {
        clearstatcache();
        if (! file_exists($path)) {
            return;
        }
        if (! file_exists($backup) && ! @link($path, $backup)) {
            copy($path, "$backup.new");
            chmod("$backup.new", fileperms($path));
            rename("$backup.new", $backup);
        }
        file_put_contents("$backup.new", self::filled($wrapper, $placeholder, file_get_contents($backup)));
        chmod("$backup.new", fileperms($backup) | 0444);
        rename("$backup.new", $path);
    }

    public static function unwrap(string $path, string $backup, ?object $spare): void
    {
        clearstatcache(true);
        $needed = $spare && self::isSpared($path, $spare);
        if (file_exists($backup) && ! $needed) {
            rename($backup, $path);
            @unlink($backup); // rename() leaves both names if the wrapper never took its place
        }
        @unlink("$backup.new");
    }

    /** Does `wrap` in the folder that `current` leads to now. A checkout is left to git until it leaves `commit`. */
    public static function follow(string $current, ?string $commit, object $wrap): string
    {
        clearstatcache(true);
        $folder = realpath($current);
        if (! $folder || ($commit && (Checkout::head($folder) === $commit || Checkout::isLocked($folder)))) {
            return 'open';
        }
        self::$followed[$folder] = true;
        [$path, $backup] = self::filesIn($folder, $wrap);
        self::mend($path, $backup);
        $wanted = self::filled($wrap->wrapper, $wrap->placeholder, Files::text($backup));
        if (Files::text($path) !== $wanted) {
            self::wrap($path, $backup, $wrap->wrapper, $wrap->placeholder);
        }

        return 'closed';
    }

    /** Does `unwrap` in each folder that was followed. */
    public static function unfollow(object $unwrap): void
    {
        foreach (array_keys(self::$followed) as $folder) {
            unset(self::$followed[$folder]);
            [$path, $backup] = self::filesIn($folder, $unwrap);
            self::mend($path, $backup);
            self::unwrap($path, $backup, $unwrap->spare);
        }
    }

    private static function filled(string $wrapper, string $placeholder, string $original): string
    {
        return str_replace($placeholder, base64_encode($original), $wrapper);
    }

    private static function isSpared(string $path, object $spare): bool
    {
        if (Files::readAll($spare->holds)) {
            return true;
        }
        if (realpath($spare->current) === realpath(dirname($path))) {
            return @filemtime($spare->watch) > time();
        }
        $counts = fn (int $pid) => Proc::name($pid) !== $spare->unless;

        return $spare->always || array_filter(Proc::matching($spare->while), $counts);
    }

    /** The script and the backup that a step names, in another folder. */
    private static function filesIn(string $folder, object $step): array
    {
        return ["$folder/".basename($step->path), "$folder/".basename($step->backup)];
    }

    /** Another tool may have put a new artisan over the wrapper, or removed or not copied the original. */
    private static function mend(string $path, string $backup): void
    {
        clearstatcache();
        $text = Files::text($path);
        if (strpos($text, self::GATE_MARK) === false) {
            @unlink($backup);
        } elseif (! file_exists($backup) && preg_match_all("/base64_decode\('([^']*)'\)/", $text, $found)) {
            file_put_contents($backup, base64_decode(end($found[1])));
            chmod($backup, fileperms($path));
        }
    }
}
