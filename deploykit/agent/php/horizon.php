<?php

namespace Deploykit\Agent;

/** Replaces Horizon, while its workers wait in the gate and so cannot be harmed by its signals. */
final class Horizon
{
    private const MASTER = ''; // its role; a supervisor's is its name
    private const ANSWER_SECONDS = 10;

    /**
     * Gives the pids of the old Horizon that did not end, and the pauses that were not set again.
     * `old` and `new` name probes.
     */
    public static function replace(
        string $pattern,
        array $pids,
        string $releases,
        string $old,
        string $new,
        float $seconds
    ): \Generator {
        $records = yield from self::records($old);
        $ours = self::ours($pattern, array_merge($pids, array_column($records, 'pid')), $releases);
        $left = fn () => array_values(array_filter($ours, fn ($pid) => Proc::matches($pid, $pattern)));

        yield from self::terminate($old, $ours, $left, $seconds);
        $unpaused = yield from self::pauseAgain($new, self::pausedRoles($records), $left, 2 * $seconds);

        return ['stuck' => $left(), 'unpaused' => $unpaused];
    }

    /** The matching pids that are known, or whose parent is, or that run from one of the releases. */
    private static function ours(string $pattern, array $known, string $releases): array
    {
        $isOurs = fn (array $it) => array_intersect([$it['pid'], $it['ppid']], $known)
            || dirname((string) $it['folder']) === $releases;

        return array_column(array_filter(Proc::describeAll(Proc::matching($pattern)), $isOurs), 'pid');
    }

    /** A master's pause covers its supervisors. */
    private static function pausedRoles(array $records): array
    {
        $roles = array_unique(array_column(array_filter($records, fn ($record) => $record->paused), 'role'));

        return in_array(self::MASTER, $roles, true) ? [self::MASTER] : $roles;
    }

    private static function terminate(string $probe, array $pids, \Closure $left, float $seconds): \Generator
    {
        $told = [];
        $until = now() + $seconds;
        while ($left() && now() < $until) {
            // Each signal also ends one of the whole seconds that Horizon sleeps while it shuts down.
            foreach ($left() as $pid) {
                Signals::send($pid, Signals::TERM);
            }
            foreach (yield from self::records($probe) as $record) {
                $isDue = in_array($record->pid, array_diff($pids, $told));
                if ($isDue && (yield from self::tell($probe, $record, 'Terminate'))) {
                    $told[] = $record->pid;
                }
            }
            yield from Loop::pause(0.05);
        }
    }

    /** Gives the roles that are still not paused. */
    private static function pauseAgain(string $probe, array $roles, \Closure $left, float $seconds): \Generator
    {
        $told = [];
        $until = now() + $seconds;
        while ($roles && ! $left() && now() < $until) {
            foreach (yield from self::records($probe) as $record) {
                if ($record->paused) {
                    $roles = array_diff($roles, [$record->role]);
                }
                $isDue = in_array($record->role, $roles, true) && ! in_array($record->pid, $told);
                if ($isDue && (yield from self::tell($probe, $record, 'Pause'))) {
                    $told[] = $record->pid;
                }
                if (isset($record->plan)) {
                    $roles = array_intersect($roles, [self::MASTER, ...$record->plan]);
                }
            }
            yield from Loop::pause(0.05);
        }

        return array_values($roles);
    }

    private static function records(string $probe): \Generator
    {
        try {
            return yield from Probes::ask($probe, 'horizon_records', new \stdClass, self::ANSWER_SECONDS);
        } catch (Failure $e) {
            return [];
        }
    }

    private static function tell(string $probe, object $record, string $command): \Generator
    {
        try {
            $arguments = (object) ['inbox' => $record->inbox, 'command' => $command];
            yield from Probes::ask($probe, 'horizon_tell', $arguments, self::ANSWER_SECONDS);

            return true;
        } catch (Failure $e) {
            return false;
        }
    }
}
