<?php

namespace Deploykit\Agent;

/** Steps that arrange other steps. */
final class Control
{
    /** @var \Generator[] The task of each `once`, by name. */
    private static array $runs = [];
    /** @var int[] How often each timer has been set, by name. */
    private static array $timers = [];

    public static function attempt(Runner $runner, array $steps): \Generator
    {
        return $runner->attempt($steps);
    }

    public static function rescue(Runner $runner, array $steps, array $otherwise): \Generator
    {
        try {
            yield from $runner->all($steps);

            return null;
        } catch (\Throwable $e) {
            yield from $runner->attempt($otherwise);

            return $e->getMessage();
        }
    }

    public static function orNone(Runner $runner, array $steps): \Generator
    {
        try {
            $results = yield from $runner->all($steps);

            return array_pop($results);
        } catch (Failure $e) {
            return null;
        }
    }

    /** @param string|object $on The value, or the step that gives it. */
    public static function branch(Runner $runner, $on, object $cases): \Generator
    {
        $value = is_string($on) ? $on : yield from $runner->one($on);
        $results = yield from $runner->all($cases->{$value} ?? []);

        return [$value, $results];
    }

    public static function expect(Runner $runner, array $steps, string $pattern): \Generator
    {
        $results = yield from $runner->all($steps);
        $value = end($results);
        $text = is_string($value) ? $value : encode($value);
        if (! preg_match("~^$pattern$~sD", $text)) {
            throw new Failure("unexpected answer: $text");
        }

        return $value;
    }

    /** Carries out `into` with the result of `from` as the `key` of its `field`, unless that is empty. */
    public static function feed(Runner $runner, object $from, object $into, string $field, string $key): \Generator
    {
        $value = yield from $runner->one($from);
        if ((array) $value) {
            $into->{$field}->{$key} = $value;
            yield from $runner->one($into);
        }
    }

    /**
     * Repeats a step until it gives a wanted value, or has thrown for `seconds` on end.
     *
     * @param mixed $otherwise
     */
    public static function until(
        Runner $runner,
        object $step,
        array $among,
        float $seconds,
        $otherwise,
        bool $in_slices,
        bool $rethrow = false
    ): \Generator {
        $failingSince = null;
        while (true) {
            try {
                $value = yield from $runner->one($step);
                if (in_array($value, $among, true)) {
                    return $value;
                }
                $failingSince = null;
            } catch (Failure $e) {
                $failingSince ??= now();
                if (now() - $failingSince >= $seconds) {
                    if ($rethrow) {
                        throw $e;
                    }

                    return $otherwise;
                }
            }
            yield from Loop::pause($in_slices && $failingSince === null ? 0 : 0.05);
        }
    }

    /** @param mixed $wanted */
    public static function poll(Runner $runner, object $step, $wanted, float $seconds, float $rest = 0.005): \Generator
    {
        $until = now() + $seconds;
        while (true) {
            $value = yield from $runner->one($step);
            if ($value === $wanted || now() > $until) {
                return $value;
            }
            yield from Loop::pause($rest);
        }
    }

    /** Runs a step the first time that its name comes up; later it waits for that run's result. */
    public static function once(Runner $runner, string $name, object $step): \Generator
    {
        $run = self::$runs[$name] ??= Loop::spawn(self::resultOrError($runner, $step));
        yield 0;
        yield from Loop::await($run);
        if ($run->getReturn() instanceof \Throwable) {
            throw $run->getReturn();
        }

        return $run->getReturn();
    }

    /** Attempts steps, and stops waiting for them after `seconds`. */
    public static function within(Runner $runner, float $seconds, array $steps): \Generator
    {
        $task = Loop::spawn($runner->attempt($steps));
        yield 0;
        yield from Loop::await($task, $seconds);
    }

    /** Attempts steps every `seconds` until its name is given other steps, or none. */
    public static function every(string $name, float $seconds, array $steps): void
    {
        self::$timers[$name] = (self::$timers[$name] ?? 0) + 1;
        Loop::spawn(self::repeat($name, self::$timers[$name], $seconds, $steps));
    }

    private static function repeat(string $name, int $setting, float $seconds, array $steps): \Generator
    {
        while ($steps) {
            yield from Loop::pause($seconds);
            if (self::$timers[$name] !== $setting) {
                return;
            }
            yield from (new Runner)->attempt($steps);
        }
    }

    private static function resultOrError(Runner $runner, object $step): \Generator
    {
        try {
            return yield from $runner->one($step);
        } catch (\Throwable $e) {
            return $e;
        }
    }
}
