<?php

// Steps that arrange other steps. A step is {"do": "<function in this namespace>", ...}.

namespace Deploykit\Agent;

function perform(array $steps, int $request): \Generator
{
    $results = [];
    foreach ($steps as $step) {
        $result = (__NAMESPACE__.'\\'.$step->do)($step, $request);
        $results[] = $result instanceof \Generator ? yield from $result : $result;
    }

    return $results;
}

function configure(object $step): void
{
    Loop::$patience = $step->patience;
    Probe::$command = $step->probeCommand;
    Probe::$sources = $step->probeSources;
}

function when_alone(object $step): void
{
    Loop::$farewell = $step->steps;
}

/** Runs every step, whether or not the one before it worked. Returns the errors. */
function attempt(object $step, int $request): \Generator
{
    $errors = [];
    foreach ($step->steps as $inner) {
        try {
            yield from perform([$inner], $request);
        } catch (\Throwable $e) {
            $errors[] = $e->getMessage();
        }
    }

    return $errors;
}

function rescue(object $step, int $request): \Generator
{
    try {
        yield from perform($step->steps, $request);

        return null;
    } catch (\Throwable $e) {
        yield from attempt((object) ['steps' => $step->otherwise], $request);

        return $e->getMessage();
    }
}

function branch(object $step, int $request): \Generator
{
    $value = is_string($step->on) ? $step->on : (yield from perform([$step->on], $request))[0];
    $results = yield from perform($step->cases->{$value} ?? [], $request);

    return [$value, $results];
}

function expect(object $step, int $request): \Generator
{
    $results = yield from perform($step->steps, $request);
    $text = is_string($value = end($results)) ? $value : encode($value);
    if (! preg_match("~^$step->pattern$~sD", $text)) {
        throw new Failure("unexpected answer: $text");
    }

    return $value;
}

/** Repeats a step until it gives a wanted value, or has thrown for `seconds` on end. */
function until(object $step, int $request): \Generator
{
    for ($failingSince = null; ; yield from pause($rest)) {
        try {
            [$value] = yield from perform([$step->step], $request);
            if (in_array($value, $step->among, true)) {
                return $value;
            }
            [$failingSince, $rest] = [null, $step->in_slices ? 0 : 0.05];
        } catch (Failure $e) {
            [$failingSince, $rest] = [$failingSince ?? now(), 0.05];
            if (now() - $failingSince < $step->seconds) {
                continue;
            }
            if (isset($step->rethrow)) {
                throw $e;
            }

            return $step->otherwise;
        }
    }
}

function poll(object $step, int $request): \Generator
{
    for ($until = now() + $step->seconds; ; yield from pause(0.005)) {
        [$value] = yield from perform([$step->step], $request);
        if ($value === $step->wanted || now() > $until) {
            return $value;
        }
    }
}

/** Runs a step the first time that its name comes up; later it waits for that run's result. */
function once(object $step, int $request): \Generator
{
    static $runs = [];
    $run = $runs[$step->name] ??= Loop::spawn((function () use ($step, $request) {
        try {
            return (yield from perform([$step->step], $request))[0];
        } catch (\Throwable $e) {
            return $e;
        }
    })());
    yield 0;
    yield from finished($run);
    if ($run->getReturn() instanceof \Throwable) {
        throw $run->getReturn();
    }

    return $run->getReturn();
}

/** Attempts steps, and stops waiting for them after `seconds`. */
function within(object $step, int $request): \Generator
{
    $task = Loop::spawn(attempt($step, $request));
    yield 0;
    yield from finished($task, $step->seconds);
}

/** Attempts steps every `seconds` until its name is given other steps, or none. */
function every(object $step): void
{
    static $timers = [];
    $timers[$step->name] = $step;
    Loop::spawn((function () use ($step, &$timers) {
        while ($step->steps) {
            yield from pause($step->seconds);
            if ($timers[$step->name] !== $step) {
                return;
            }
            yield from attempt($step, 0);
        }
    })());
}
