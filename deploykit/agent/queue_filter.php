<?php

// Runs inside a worker that starts while only some queues are held. The gate loads it.

namespace Deploykit\Agent;

use Illuminate\Contracts\Queue\Factory;
use Illuminate\Queue\Console\WorkCommand;
use Illuminate\Queue\Worker;
use Illuminate\Queue\WorkerOptions;

/** Makes the held queues look empty to the worker, and to nothing else in the app. */
final class QueueFilter
{
    private const SLEEP_SECONDS = 0.2; // at most, so that it soon learns that the hold is over

    private array $gate;
    private \Closure $isLeased;
    private \Closure $isUnderSafetyHold;
    private \Closure $tick;
    private \Closure $loader;
    private Worker $worker;
    private object $manager;
    private ?WorkerOptions $options = null;
    /** @var int|float|string The worker's own. */
    private $sleep;

    public function __construct(array $gate, \Closure $isLeased, \Closure $isUnderSafetyHold)
    {
        $this->gate = $gate;
        $this->isLeased = $isLeased;
        $this->isUnderSafetyHold = $isUnderSafetyHold;
    }

    /**
     * No worker can begin its loop without loading WorkerOptions. Composer puts its loader ahead of any
     * other, so ours steps ahead again after each statement of artisan.
     */
    public function attach(): void
    {
        $this->loader = function (string $class): void {
            if ($class === WorkerOptions::class && ! $this->join()) {
                $this->sitOut();
            }
        };
        register_tick_function($this->tick = function (): void {
            spl_autoload_unregister($this->loader);
            spl_autoload_register($this->loader, true, true);
        });
    }

    /** The worker asks for this each time that it looks for a job. */
    public function connection(?string $name): object
    {
        $this->options ??= $this->shortenSleep();
        clearstatcache();
        if (! ($this->isLeased)()) {
            $this->leave();

            return $this->manager->connection($name);
        }
        $only = json_decode((string) @file_get_contents($this->gate['only']), true);

        return new FilteredConnection($this->manager->connection($name), $only['queues'] ?? null);
    }

    /** Gives false for a worker that might take its jobs in another way than Laravel's. */
    private function join(): bool
    {
        $callers = array_column(debug_backtrace(), 'object');
        $command = current(array_filter($callers, fn ($it) => $it instanceof WorkCommand));
        $worker = $command ? (fn () => $this->worker)->call($command) : null;
        $isLaravels = fn (string $method) => (new \ReflectionMethod($worker, $method))->class === Worker::class;
        if (! ($worker instanceof Worker && $isLaravels('daemon') && $isLaravels('getNextJob'))) {
            return false;
        }
        [$this->worker, $this->manager] = [$worker, $worker->getManager()];
        $worker->setManager(new class ($this, $this->manager) implements Factory {
            use Forwarding;

            private QueueFilter $filter;

            public function __construct(QueueFilter $filter, object $manager)
            {
                [$this->filter, $this->real] = [$filter, $manager];
            }

            /** @param ?string $name */
            public function connection($name = null): object
            {
                return $this->filter->connection($name);
            }
        });

        return true;
    }

    /** As if in the gate. Its process manager then starts it again. */
    private function sitOut(): void
    {
        @file_put_contents('/proc/self/comm', $this->gate['name']);
        do {
            usleep(5000);
            clearstatcache();
        } while (($this->isLeased)());
        exit(0);
    }

    private function shortenSleep(): WorkerOptions
    {
        $arguments = array_merge(...array_column(debug_backtrace(0, 5), 'args'));
        $options = current(array_filter($arguments, fn ($it) => $it instanceof WorkerOptions)) ?: new WorkerOptions;
        [$this->sleep, $options->sleep] = [$options->sleep, min($options->sleep, self::SLEEP_SECONDS)];

        return $options;
    }

    /** The worker is left as if it had started after the hold. */
    private function leave(): void
    {
        if (($this->isUnderSafetyHold)()) {
            exit(0); // its process manager starts it again, into the gate
        }
        $this->options->sleep = $this->sleep;
        $this->worker->setManager($this->manager);
        unregister_tick_function($this->tick);
        spl_autoload_unregister($this->loader);
    }
}

trait Forwarding
{
    private object $real;

    /** @return mixed */
    public function __call(string $method, array $arguments)
    {
        return $this->real->$method(...$arguments);
    }
}

final class FilteredConnection
{
    use Forwarding;

    /** @var ?string[] Null if every queue is held. */
    private ?array $held;

    public function __construct(object $connection, ?array $held)
    {
        [$this->real, $this->held] = [$connection, $held];
    }

    /** @param mixed ...$more */
    public function pop(?string $queue = null, ...$more): ?object
    {
        // A database may take names that differ in case for the same.
        $isHeld = $this->held === null
            || in_array(strtolower((string) $queue), array_map('strtolower', $this->held), true);

        return $isHeld ? null : $this->real->pop($queue, ...$more);
    }
}
