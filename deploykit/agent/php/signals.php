<?php

namespace Deploykit\Agent;

/** Steps that wake or end other processes. */
final class Signals
{
    public const KILL = 9;
    public const TERM = 15;

    /** @var true[] By the pids that `once` has signalled. */
    private static array $sent = [];

    /** Signals the processes that stay in one sleep while the step `unless` finds nothing. */
    public static function toSleepers(
        Runner $runner,
        string $pattern,
        array $pids,
        object $unless,
        int $signal
    ): \Generator {
        $pids = array_filter($pids, fn ($pid) => Proc::matches($pid, $pattern));
        $naps = array_filter(array_combine($pids, array_map([Proc::class, 'nap'], $pids)));
        if (! $naps || (yield from $runner->one($unless))) {
            return;
        }
        foreach ($naps as $pid => $nap) {
            if (Proc::nap($pid) === $nap) {
                self::send($pid, $signal);
            }
        }
    }

    /** Whether the process has been signalled, now or before, or has ended. `seconds` is a part of the minute. */
    public static function once(
        int $pid,
        float $started,
        int $signal,
        array $seconds,
        bool $idle,
        ?string $cgroup
    ): bool {
        $process = Proc::describe($pid, false);
        if (! $process || abs($process['started'] - $started) > 1 || isset(self::$sent[$pid])) {
            return true;
        }
        $busy = $idle && self::hasCompany($pid, $process['ppid'], $cgroup);
        $second = fmod(microtime(true), 60);
        if ($busy || $second < $seconds[0] || $second > $seconds[1]) {
            return false;
        }
        self::send($pid, $signal);
        self::$sent[$pid] = true;

        return true;
    }

    /** Connects to Unix sockets and hangs up, which makes their owner's event loop take a turn. */
    public static function knock(array $paths): void
    {
        foreach ($paths as $path) {
            @stream_socket_client("unix://$path", $code, $message, 0.05);
        }
    }

    public static function send(int $pid, int $signal): void
    {
        if (function_exists('posix_kill')) {
            posix_kill($pid, $signal);
        } else {
            exec("kill -$signal $pid 2>/dev/null");
        }
    }

    /** Whether it has a child, or the cgroup has another process than it and its parent. */
    private static function hasCompany(int $pid, int $parent, ?string $cgroup): bool
    {
        foreach (array_diff(Proc::matching('.'), [$pid, $parent]) as $other) {
            $isChild = preg_match("/^PPid:\s*$pid$/m", Proc::read($other, 'status'));
            if ($isChild || Proc::read($other, 'cgroup') === $cgroup) {
                return true;
            }
        }

        return false;
    }
}
