<?php

// deploykit, format 1. During a deploy this stands in for Horizon's Balance command, which is kept
// beside it. Held queues grow, so `balance=auto` would take workers from a queue with a long job,
// signal them, and kill them after `timeout`. Horizon's own pause is no way out: it signals too.

namespace Laravel\Horizon\SupervisorCommands;

use Carbon\CarbonImmutable;
use Laravel\Horizon\Events\SupervisorLooped;
use Symfony\Component\Process\Process;

class Balance
{
    public function process(object $supervisor, array $options): void
    {
        if (isset($options['deploykit'])) {
            $this->suspend($supervisor, $options['deploykit']);
            if ($options['detach'] ?? false) {
                $this->detachAll($supervisor);
            }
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

    /** Lets go of the workers, so that Horizon can end without a signal to a job that is running. */
    private function detachAll(object $supervisor): void
    {
        [$redis, $key] = [app('redis')->connection('horizon'), "deploykit:detached:$supervisor->name"];
        foreach ($supervisor->processPools as $pool) {
            $size = count($pool->processes);
            $pids = $pool->runningProcesses()->map(fn ($worker) => $this->detach($worker->process));
            $pool->processes = $pool->terminatingProcesses = [];
            $pool->scale($size);
            $pids->filter()->each(fn ($pid) => $redis->sadd($key, $pid));
        }
        $redis->expire($key, 86400);
    }

    private function detach(Process $process): ?int
    {
        $pid = $process->getPid();
        $outlive = function (): array {
            $this->options['create_new_console'] = true; // or its destructor kills the worker

            return array_filter($this->processPipes->pipes ?? [], fn ($number) => $number > 0, ARRAY_FILTER_USE_KEY);
        };
        // PHP ends a job that prints to a pipe which nobody reads.
        foreach (\Closure::bind($outlive, $process, Process::class)() as $output) {
            stream_set_blocking($output, true);
            proc_open(['cat'], [$output, ['null'], ['null']], $unused, '/');
        }

        return $pid;
    }
}
