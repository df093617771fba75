<?php

namespace Deploykit\Agent;

/** Steps that look at the process table. */
final class Processes
{
    /** @var string[] What sudo has shown, by pid and parent. */
    private static array $cwds = [];
    private static bool $sudoRefuses = false;
    /** @var float[] When `look_for` first found each process ready, by pid. */
    private static array $readySince = [];
    /** @var true[] The occasions on which it has acted. */
    private static array $actedOn = [];

    public static function withAncestors(string $pattern, bool $sudo): array
    {
        clearstatcache(true);
        $found = [];
        $known = [];
        foreach (Proc::describeAll(Proc::matching($pattern)) as $process) {
            $process = $sudo ? self::placedBySudo($process) : $process;
            $found[] = $process + ['parent' => self::ancestry($process['ppid'], $known)];
        }

        return $found;
    }

    public static function all(): array
    {
        clearstatcache(true);

        return Proc::describeAll(Proc::matching('.'));
    }

    public static function ended(array $pids): array
    {
        return array_values(array_filter($pids, fn ($pid) => Proc::read($pid, 'comm') === ''));
    }

    /** Waits up to `seconds` until every matching process is in `except` or is named `unless`. */
    public static function awaitExit(
        Runner $runner,
        string $pattern,
        string $unless,
        array $except,
        array $meanwhile,
        float $seconds
    ): \Generator {
        $remains = fn (int $pid) => Proc::read($pid, 'cmdline') !== '' && Proc::name($pid) !== $unless;
        $until = now() + $seconds;
        while (now() < $until && $left = array_filter(array_diff(Proc::matching($pattern), $except), $remains)) {
            // Watching the ones that were found is cheaper than reading the whole table.
            $due = 0;
            while (now() < $until && $left = array_filter($left, $remains)) {
                if (now() > $due) {
                    yield from $runner->all($meanwhile);
                    $due = now() + 0.02;
                }
                yield 0.002;
            }
        }
    }

    /**
     * Gives "left" if any of `processes` runs, or else "gone". One is ready when it `catches` that signal
     * or is `older` than so many seconds. The look that first finds it so carries out `then`, and so does
     * the first look after each number of seconds in `again`.
     */
    public static function lookFor(
        Runner $runner,
        object $processes,
        int $catches,
        float $older,
        array $again,
        object $then
    ): \Generator {
        $found = self::ofSite($processes);
        $occasions = [];
        foreach ($found as ['pid' => $pid, 'caught' => $caught, 'age' => $age]) {
            if ($caught & (1 << ($catches - 1)) || $age > $older) {
                self::$readySince[$pid] ??= now();
                $passed = array_filter($again, fn ($seconds) => now() - self::$readySince[$pid] > $seconds);
                $occasions["$pid ".count($passed)] = true;
            }
        }
        if (array_diff_key($occasions, self::$actedOn)) {
            self::$actedOn += $occasions;
            yield from $runner->one($then);
        }

        return $found ? 'left' : 'gone';
    }

    /** The matching processes of the site at `root`. With `blind`, also those that could be any site's. */
    public static function ofSite(object $which): array
    {
        clearstatcache(true);
        $isInSite = fn (string $folder) => $folder === $which->root || dirname($folder) === "$which->root/releases";
        $belongs = fn (array $it) => $it['namespaces'] < 2
            && $it['name'] !== $which->unless
            && ($it['folder'] ? $isInSite($it['folder']) : $which->blind);
        $pids = array_diff(Proc::matching($which->pattern), $which->except);

        return array_filter(Proc::describeAll($pids, false), $belongs);
    }

    private static function ancestry(int $pid, array &$known): ?array
    {
        if (! array_key_exists($pid, $known)) {
            $known[$pid] = null; // a reused pid could close a circle
            $process = Proc::describe($pid, false);
            $known[$pid] = $process ? $process + ['parent' => self::ancestry($process['ppid'], $known)] : null;
        }

        return $known[$pid];
    }

    /** Finds the folder of another user's process. Once sudo has refused, it is not asked again. */
    private static function placedBySudo(array $process): array
    {
        $script = current(preg_grep('~^(?!/)(.*/)?artisan$~', $process['argv']));
        if (self::$sudoRefuses || $process['cwd'] || ! $script) {
            return $process;
        }
        $pid = $process['pid'];
        $cwd = self::$cwds["$pid {$process['ppid']}"] ??= (string) exec("sudo -n readlink /proc/$pid/cwd 2>/dev/null");
        if ($cwd === '') {
            self::$sudoRefuses = Proc::read($pid, 'cmdline') !== '';

            return $process;
        }

        return ['folder' => realpath(dirname("$cwd/$script")) ?: (dirname($script) === '.' ? $cwd : '/')] + $process;
    }
}
