<?php

namespace Deploykit\Agent;

/** Runs tasks side by side. A task is a generator, which yields the longest time that it can wait. */
final class Loop
{
    /** @var resource[] Streams whose data should wake the loop. */
    public static array $watched = [];
    /** @var resource[] Streams that should wake it once, when they have room. */
    public static array $full = [];
    /** @var \Generator[] */
    private static array $tasks = [];
    /** @var true[] By the index of the task. */
    private static array $started = [];
    /** The longest that the loop may sleep after this round. */
    public static float $wait = 0;

    public static function spawn(\Generator $task): \Generator
    {
        self::$tasks[] = $task;

        return $task;
    }

    public static function pause(float $seconds): \Generator
    {
        $until = now() + $seconds;
        while (($left = $until - now()) > 0) {
            yield $left;
        }
    }

    public static function await(?\Generator $task, float $seconds = INF): \Generator
    {
        $until = now() + $seconds;
        while (in_array($task, self::$tasks, true) && now() < $until) {
            yield $until - now();
        }
    }

    /** Gives every task a turn, and returns how long the loop may sleep. */
    public static function advance(): float
    {
        self::$wait = 0.1;
        foreach (self::$tasks as $index => $task) {
            if (isset(self::$started[$index])) {
                $task->next();
            }
            self::$started[$index] = true; // by valid(), if this is its first turn
            if ($task->valid()) {
                self::$wait = min(self::$wait, $task->current());
            } else {
                unset(self::$tasks[$index], self::$started[$index]);
                self::$wait = 0;
            }
        }

        return self::$wait;
    }

    /** Ends early when a watched stream is ready, or one of these. */
    public static function sleep(float $seconds, array $read, array $write): void
    {
        $read = array_filter(array_merge($read, self::$watched), fn ($it) => is_resource($it) && ! feof($it));
        $write = array_merge($write, array_filter(array_splice(self::$full, 0), 'is_resource'));
        $except = [];
        $micros = (int) max(0, $seconds * 1e6);
        if ($read || $write) {
            @stream_select($read, $write, $except, 0, $micros);
        } else {
            usleep($micros);
        }
    }
}

/** Lets tasks do something one at a time, in the order in which they came. */
final class Turns
{
    /** @var \Generator[] */
    private array $waiting = [];

    public function take(\Generator $work): \Generator
    {
        $this->waiting[] = $work;
        try {
            while ($this->waiting[0] !== $work) {
                yield INF;
            }

            return yield from $work;
        } finally {
            array_shift($this->waiting);
            Loop::$wait = 0; // for the next in line
        }
    }
}

function now(): float
{
    return hrtime(true) / 1e9;
}
