<?php

// Runs inside a worker that starts during the watch. The gate loads it, after job_log.php and names.php.

namespace Deploykit\Agent;

use Illuminate\Container\Container;
use Illuminate\Foundation\Application;
use Illuminate\Queue\Events;
use Illuminate\Queue\Jobs\SyncJob;
use Illuminate\Queue\MaxAttemptsExceededException;

use function Deploykit\Probe\job_class;

/** Writes down how each job ends, and takes no more while the log says so. */
final class Watcher
{
    private string $lease;
    private ?JobLog $log;
    private string $release = '';
    private string $lane = '';
    private bool $free = false;
    /** The job that has begun, and whose end is not yet written down. */
    private ?array $job = null;
    private ?\Closure $tick = null;
    private ?\Closure $loader = null;
    private ?object $events = null;
    private array $listeners = [];

    public function __construct(string $lease, string $log)
    {
        $this->lease = $lease;
        $this->log = JobLog::open($log);
    }

    /** For a worker that has yet to boot, and so does not know its queues. */
    public function hasStopped(): bool
    {
        return $this->goesOn() && $this->log->stopped();
    }

    /**
     * Joins the app at the first class that it loads once it has events. Composer puts its loader ahead of
     * any other, so ours steps ahead again after each statement of artisan.
     */
    public function attach(string $release): void
    {
        if (! $this->log) {
            return;
        }
        $this->release = $release;
        $this->loader = function (): void {
            if (! $this->events && class_exists(Application::class, false)) {
                $this->listenTo(Container::getInstance());
            }
        };
        register_tick_function($this->tick = function (): void {
            spl_autoload_unregister($this->loader);
            spl_autoload_register($this->loader, true, true);
        });
        register_shutdown_function($this->safely(function (): void {
            $error = error_get_last();
            $fatal = $error && $error['type'] & (E_ERROR | E_CORE_ERROR | E_COMPILE_ERROR | E_PARSE);
            $this->cutOff($fatal ? 'FatalError' : 'exit', $fatal ? $this->place([$error]) : '');
        }));
    }

    private function listenTo(Container $app): void
    {
        if (! $app->resolved('events')) {
            return;
        }
        $this->events = $app['events'];
        $work = [
            Events\Looping::class => fn ($it) => $this->mayGoOn("$it->connectionName:$it->queue"),
            Events\JobProcessing::class => fn ($it) => $this->began($it->connectionName, $it->job),
            Events\JobProcessed::class => fn ($it) => $this->ended($it->job->isReleased() ? null : 'ran'),
            Events\JobFailed::class => fn ($it) => $this->threw('failed', $it->exception),
            Events\JobExceptionOccurred::class => fn ($it) => $this->threw('retried', $it->exception),
            Events\WorkerStopping::class => fn () => $this->cutOff('timeout', ''),
        ];
        foreach ($work as $event => $listener) {
            $unlessSync = fn ($it) => ($it->job ?? null) instanceof SyncJob ? null : $listener($it);
            $this->events->listen($event, $this->safely($unlessSync));
            $last = fn () => array_slice($this->listeners[$event] ?? [], -1);
            $this->listeners[$event] = $last->call($this->events);
        }
    }

    /** False makes the worker sleep instead of taking a job. */
    private function mayGoOn(string $lane): ?bool
    {
        $this->lane = $lane;
        $this->becomeFree();
        $watched = $this->goesOn();
        if ($this->log->holds($lane) && $this->log->dismissed) {
            exit(0); // its process manager starts it again, into a safety hold
        }
        if (! $watched) {
            $this->leave();
        }

        return $watched && $this->log->holds($lane) ? false : null;
    }

    private function goesOn(): bool
    {
        if (! $this->log) {
            return false;
        }
        clearstatcache();
        $leased = @filemtime($this->lease) > time();
        $this->log->read();

        return $leased;
    }

    private function began(string $connection, object $job): void
    {
        $body = (string) $job->getRawBody();
        $id = $job->payload()['uuid'] ?? $job->getJobId();
        $this->job = ['class' => job_class($body), 'id' => md5((string) $id), 'connection' => $connection];
        $this->free = false;
        $this->log->add(['what' => 'began', 'class' => $this->job['class'], 'pid' => getmypid()]);
    }

    private function ended(?string $what, array $how = []): void
    {
        if ($this->job && $what) {
            $job = $how ? $this->job + ['lane' => $this->lane] : ['class' => $this->job['class']];
            $this->log->add(['what' => $what] + $job + $how);
        }
        $this->job = null;
    }

    /** The message is left out, since it may hold the job's data. */
    private function threw(string $what, \Throwable $error): void
    {
        if ($error instanceof MaxAttemptsExceededException && ! $this->cameBeforeTheJob($error)) {
            $this->ended($what, ['exception' => 'timeout', 'cause' => 'timeout', 'place' => '']);

            return;
        }
        $cause = $error;
        while ($cause->getPrevious()) {
            $cause = $cause->getPrevious();
        }
        $name = fn (\Throwable $it) => explode("\0", get_class($it))[0];
        $frames = [['file' => $error->getFile(), 'line' => $error->getLine()], ...$error->getTrace()];
        $this->ended($what, ['exception' => $name($error), 'cause' => $name($cause), 'place' => $this->place($frames)]);
    }

    /** Before Laravel 10 a timeout has no exception of its own. */
    private function cameBeforeTheJob(\Throwable $error): bool
    {
        $callers = array_column($error->getTrace(), 'function');

        return in_array('markJobAsFailedIfAlreadyExceedsMaxAttempts', $callers, true);
    }

    /** The worker ends. A job that it is in comes back after `retry_after`. */
    private function cutOff(string $how, string $place): void
    {
        $this->ended('retried', ['exception' => $how, 'cause' => $how, 'place' => $place]);
        $this->becomeFree();
    }

    private function becomeFree(): void
    {
        if (! $this->free) {
            $this->log->add(['what' => 'free', 'pid' => getmypid()]);
        }
        $this->free = true;
    }

    /** The first in the app's own code, or else the first. */
    private function place(array $frames): string
    {
        $places = array_map(fn ($it) => ($it['file'] ?? '').':'.($it['line'] ?? 0), $frames);
        $root = '^'.preg_quote("$this->release/", '~');
        $own = preg_grep("~$root(?!vendor/|artisan\b)~", $places);

        return preg_replace("~$root~", '', current($own) ?: $places[0]);
    }

    /** The worker is left as if it had never been watched. */
    private function leave(): void
    {
        $this->log = null;
        unregister_tick_function($this->tick);
        spl_autoload_unregister($this->loader);
        foreach ($this->listeners as $event => $ours) {
            $theirs = fn ($it) => ! in_array($it, $ours, true);
            (fn () => $this->listeners[$event] = array_filter($this->listeners[$event], $theirs))->call($this->events);
        }
    }

    /** No fault of ours may reach a job. */
    private function safely(\Closure $work): \Closure
    {
        return function (...$arguments) use ($work) {
            try {
                return $this->log ? $work(...$arguments) : null;
            } catch (\Throwable $e) {
                return null;
            }
        };
    }
}
