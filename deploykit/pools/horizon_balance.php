<?php

// deploykit, format 1. During a deploy this stands in for Horizon's Balance command, which is kept
// beside it. Held queues grow, so `balance=auto` would take workers from a queue with a long job,
// signal them, and kill them after `timeout`. Horizon's own pause is no way out: it signals too.

namespace Laravel\Horizon\SupervisorCommands;

use Carbon\CarbonImmutable;
use Laravel\Horizon\Events\SupervisorLooped;

class Balance
{
    public function process(object $supervisor, array $options): void
    {
        if (isset($options['deploykit'])) {
            $this->suspend($supervisor, $options['deploykit']);
        } else {
            $supervisor->balance($options);
        }
    }

    /** Until the workers that run now have exited, or for `$seconds` at most. */
    private function suspend(object $supervisor, float $seconds): void
    {
        $pids = fn () => $supervisor->processes()->map(fn ($worker) => $worker->process->getPid())->filter();
        $old = $pids();
        $until = time() + $seconds;
        $postpone = function () use ($supervisor, $pids, $old, $until): void {
            if (time() < $until && $pids()->intersect($old)->isNotEmpty()) {
                $supervisor->lastAutoScaled = CarbonImmutable::now()->addSeconds(2);
            }
        };
        $postpone();
        app('events')->listen(SupervisorLooped::class, $postpone);

        // Horizon takes a second exit within a minute for a failure, and waits that minute out.
        foreach ($supervisor->processes() as $worker) {
            $worker->restartAgainAt = null;
        }
    }
}
