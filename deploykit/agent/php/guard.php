<?php

namespace Deploykit\Agent;

/** Steps that wait on another tool's deploy, which may change any file at any moment. */
final class Guard
{
    private static ?array $lastSeen = null;

    /**
     * Waits until the file `end` exists or `seconds` have passed. A migration, here or `elsewhere`,
     * puts that off until `grace` after it, but by no more than `longest`.
     */
    public static function linger(
        Runner $runner,
        string $end,
        float $seconds,
        float $grace,
        float $longest,
        object $migrations,
        array $announce,
        array $elsewhere
    ): \Generator {
        $until = now() + $seconds;
        $limit = $until + $longest;
        $nextLook = $until - 1;
        while (! @stat($end)) {
            if (now() >= $nextLook) {
                $nextLook = now() + 0.2;
                if (Processes::ofSite($migrations)) {
                    $until = max($until, now() + $grace);
                    yield from $runner->attempt($announce);
                }
                if (now() > $limit || (now() > $until && ! (yield from self::anyIsTrue($runner, $elsewhere)))) {
                    return 'lapsed';
                }
            }
            yield from Loop::pause(0.01);
        }
        @unlink($end);

        return 'ended';
    }

    /** Whether what a new worker would load differs from when this was last asked. */
    public static function changed(string $current, array $files): bool
    {
        clearstatcache(true);
        $telling = ['ino' => true, 'mtime' => true, 'size' => true];
        $stamp = fn (string $file) => array_intersect_key(@stat("$current/$file") ?: [], $telling);
        $before = self::$lastSeen;
        self::$lastSeen = [realpath($current), Checkout::head($current), array_map($stamp, $files)];

        return $before !== self::$lastSeen;
    }

    /**
     * Frees the lock, and for `seconds` takes it again to attempt `steps` after each change.
     * It ends when another takes the lock.
     */
    public static function keepWatch(
        Runner $runner,
        string $lock,
        float $seconds,
        object $changed,
        array $steps
    ): \Generator {
        $holder = file_get_contents($lock);
        $isOurs = fn () => @file_get_contents($lock) === $holder;
        Locks::unlock($lock);
        $until = now() + $seconds;
        while (now() < $until && $isOurs()) {
            if ((yield from $runner->one($changed)) && Locks::retake() && $isOurs()) {
                yield from $runner->attempt($steps);
                Locks::unlock($lock);
            }
            yield from Loop::pause(0.01);
        }
    }

    private static function anyIsTrue(Runner $runner, array $steps): \Generator
    {
        try {
            return in_array(true, yield from $runner->all($steps), true);
        } catch (Failure $e) {
            return false;
        }
    }
}
