<?php

namespace Deploykit\Agent;

/** Steps of the watch over a release's first jobs. The workers stop by themselves: see JobLog. */
final class Watch
{
    private const SETTLING_SECONDS = 1; // for jobs that were in flight at a stop, and may be sent back

    private static ?JobLog $log = null;
    private static float $lastNews = 0;

    /** `workers` are the numbers of their users. Unless all are this one, anyone may add to the log. */
    public static function begin(string $program, string $source, string $log, object $rules, array $workers): void
    {
        Files::makeFolderFor($log);
        chmod(dirname($log), fileperms(dirname($log)) | 0111);
        array_map([Files::class, 'remove'], [$program, $log]);
        if (! @file_put_contents($program, $source) || ! @file_put_contents($log, encode($rules)."\n")) {
            throw Failure::cannot("write $log");
        }
        chmod($program, 0644);
        chmod($log, $workers && ! array_diff($workers, [0, fileowner($log)]) ? 0600 : 0666);
        self::$log = JobLog::open($log);
    }

    /** What the workers have written, at the next stop or after `seconds`. */
    public static function look(float $seconds): \Generator
    {
        $until = now() + $seconds;
        while (! self::read()->stopped() && now() < $until) {
            yield from Loop::pause(0.02);
        }
        $log = self::$log;

        return [
            'classes' => (object) $log->classes,
            'verdicts' => (object) $log->verdicts,
            'workers' => count($log->busy),
            'idle' => self::idleFor(),
        ];
    }

    /** Stops `classes` too. It then gives all that are stopped to `park`, or else does `otherwise`. */
    public static function park(Runner $runner, array $classes, object $park, array $otherwise): \Generator
    {
        self::$log->add(['what' => 'stopped', 'classes' => $classes]);
        $until = now() + self::SETTLING_SECONDS;
        while (array_filter(self::read()->busy) && now() < $until) {
            yield from Loop::pause(0.02);
        }
        $classes = self::$log->stopped();
        $seen = array_intersect_key(self::$log->classes, array_flip($classes));
        $park->step->arguments->classes = $classes;
        $park->step->arguments->connections = array_keys(array_merge([], ...array_column($seen, 'connections')));
        $error = yield from Control::rescue($runner, [$park], $otherwise);
        self::$log->add($error === null ? ['what' => 'parked', 'classes' => $classes] : ['what' => 'dismissed']);

        return $error;
    }

    /** Watches until the classes that `waiting` gives have run. Gives whether any had to be stopped. */
    public static function alone(Runner $runner, object $waiting, object $park, float $seconds, float $idle): \Generator
    {
        $until = now() + $seconds;
        $awaited = yield from $runner->one($waiting);
        while (! self::read()->dismissed) {
            if (self::$log->stopped()) {
                yield from $runner->one($park);
            } elseif (now() > $until || self::idleFor() > $idle || self::haveRun($awaited)) {
                break;
            }
            yield from Loop::pause(0.02);
        }

        return self::$log->verdicts ? 'failing' : 'sound';
    }

    private static function haveRun(?array $awaited): bool
    {
        $log = self::$log;
        $sound = array_filter($log->classes, fn ($it) => ($it['ran'] || $it['excused']) && ! isset($it['first']));
        $met = array_flip($awaited ?? []) + $log->classes;

        return $awaited !== null && ! array_diff_key($met, $sound, $log->verdicts);
    }

    private static function idleFor(): float
    {
        return self::$log->busy && ! array_filter(self::$log->busy) ? now() - self::$lastNews : 0;
    }

    private static function read(): JobLog
    {
        if (! self::$log) {
            throw new Failure("the watch's log could not be written");
        }
        if (self::$log->read()) {
            self::$lastNews = now();
        }

        return self::$log;
    }
}
