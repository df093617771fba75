<?php

// Follows Laravel's connections and migrator, and writes down what they do.

namespace Deploykit\Observer;

use Illuminate\Database\Connectors\ConnectionFactory;
use Illuminate\Database\Events;

final class Observer
{
    private const REPEATS = 5; // of a write of rows that keeps failing or being rolled back
    private const DOWN_METHOD = '/function down\(\)[^{]*(\{(?:[^{}]++|(?1))*+\})/';

    private object $settings;
    private Log $log;
    private object $events;
    private \WeakReference $listener;
    private \SplObjectStorage $connections;
    /** @var Session[] */
    private array $sessions = [];
    /** @var string[] The running migration is the last: one may call `migrate` itself. */
    private array $migrations = [];
    /** @var int[] How often each shape of a write of rows was logged in this migration. */
    private array $tries = [];
    /** @var string[] The shapes that have run and were not rolled back, by the statement's id. */
    private array $kept = [];
    /** The `blind` records that were written. */
    private array $said = [];
    /** The statement that has begun, and not yet been heard to end. */
    private ?array $running = null;
    private int $count = 0;
    private int $children = 0;
    private int $pid;

    public function __construct(object $settings, object $app)
    {
        $this->settings = $settings;
        $this->events = $app['events'];
        $this->pid = getmypid();
        $this->log = new Log($settings->log, $settings->logBytes);
        $this->connections = new \SplObjectStorage;

        $listener = $this->on(Events\QueryExecuted::class, fn ($it) => $this->executed($it));
        $this->listener = \WeakReference::create($listener);
        $this->on(Events\ConnectionEstablished::class, fn ($it) => $this->follow($it->connection));
        $this->on(Events\TransactionCommitting::class, fn ($it) => $this->close($it->connection, 0, 'committed'));
        $this->on(Events\TransactionCommitted::class, fn ($it) => $this->closed($it->connection, 'committed'));
        $this->on(Events\TransactionRolledBack::class, fn ($it) => $this->closed($it->connection, 'rolled back'));
        $this->on(Events\MigrationStarted::class, function (object $it): void {
            if ($it->method === 'up') {
                $this->started($it->migration);
            }
        });
        if (! class_exists(Events\ConnectionEstablished::class)) {
            $this->followTheFactory($app);
        }
        register_shutdown_function($this->safely(fn () => $this->end()));
        $this->log->write('attached', ['synced' => function_exists('fsync')], true);
    }

    private function on(string $event, \Closure $then): \Closure
    {
        $listener = $this->safely($then);
        $this->events->listen($event, $listener);

        return $listener;
    }

    /** No fault of ours may stop a migration. */
    private function safely(\Closure $work): \Closure
    {
        return function (...$arguments) use ($work): void {
            try {
                if (getmypid() === $this->pid) {
                    $work(...$arguments);
                } else {
                    $this->blind('process');
                }
            } catch (\Throwable $e) {
                $this->blind('error');
            }
        };
    }

    /** Laravel 8 has no event for a new connection. */
    private function followTheFactory(object $app): void
    {
        $app->extend('db.factory', function ($factory) use ($app) {
            if (get_class($factory) !== ConnectionFactory::class) {
                return $factory;
            }
            $ours = new class ($app) extends ConnectionFactory {
                public \Closure $made;

                /** @param ?string $name */
                public function make(array $config, $name = null): object
                {
                    return tap(parent::make($config, $name), $this->made);
                }
            };
            $ours->made = $this->safely(fn ($connection) => $this->follow($connection));

            return $ours;
        });
    }

    private function follow(object $connection): void
    {
        if (! isset($this->connections[$connection])) {
            $this->connections[$connection] = true;
            $connection->beforeExecuting($this->safely(fn ($sql) => $this->begin($connection, $sql, true)));
        }
    }

    private function started(object $migration): void
    {
        $this->settle();
        $file = (new \ReflectionClass($migration))->getFileName();
        $this->migrations[] = basename($file, '.php');
        $this->children = children_work();
        foreach (iterator_to_array($this->connections, false) as $connection) {
            if ($connection->getRawPdo() instanceof \PDO && $this->knows($connection)) {
                $this->session($connection, true);
            }
        }
        $source = (string) preg_replace(self::DOWN_METHOD, '', php_strip_whitespace($file));
        foreach ($this->settings->waysRound as $why => $pattern) {
            if (preg_match($pattern, $source)) {
                $this->blind($why);
            }
        }
    }

    /**
     * `$ahead` is false for a statement that we hear of only once it has run.
     *
     * @param string|object $sql
     */
    private function begin(object $connection, $sql, bool $ahead): void
    {
        $this->settle();
        $this->running = ['connection' => $connection, 'sql' => $sql, 'id' => null];
        if ($connection->pretending()) {
            return;
        }
        if (! $this->knows($connection)) {
            $this->blind('driver');

            return;
        }
        $read = fn (string $text) => statements($text, $connection->getDriverName(), $this->settings);
        $found = with_room_for((string) $sql, $read);
        $texts = array_column($found, 0);
        $onlyRows = ! in_array(false, array_column($found, 1), true);
        $shape = $onlyRows ? $this->migration().' '.$connection->getName().' '.implode(';', $texts) : null;
        if (! $found || ($onlyRows && $this->isKnown($shape))) {
            return;
        }
        if ($onlyRows) {
            $this->tries[$shape] = ($this->tries[$shape] ?? 0) + 1;
        }
        $session = $this->session($connection, $ahead);
        $id = ++$this->count;
        $depth = $this->hears($connection) ? $connection->transactionLevel() : 0;
        if ($depth) {
            $session->open[$id] = $depth;
        }
        if (! $this->migrations && called_by('loadSchemaState')) {
            $this->log->write('dump', ['connection' => $session->id]);
        }
        $this->log->write('statement', [
            'id' => $id,
            'connection' => $session->id,
            'migration' => $this->migration(),
            'sql' => $texts,
            'tentative' => $depth && class_exists(Events\TransactionCommitting::class),
        ], ! $onlyRows);
        $this->running = compact('id', 'session', 'shape') + $this->running;
    }

    /** Whether another write of rows in this shape would tell nothing new. */
    private function isKnown(string $shape): bool
    {
        return in_array($shape, $this->kept, true) || ($this->tries[$shape] ?? 0) >= self::REPEATS;
    }

    private function executed(object $event): void
    {
        $begun = $this->running;
        if (! $begun || $begun['connection'] !== $event->connection || $begun['sql'] !== $event->sql) {
            $this->follow($event->connection);
            $this->begin($event->connection, $event->sql, false);
        }
        [$ran, $this->running] = [$this->running, null];
        if ($ran['id']) {
            $this->log->write('outcome', ['ids' => [$ran['id']], 'was' => 'done']);
            if ($ran['shape'] !== null) {
                $this->kept[$ran['id']] = $ran['shape'];
            }
        }
        // A migration has completed when the migrator has its row, which is later than any event.
        if (preg_match('/^insert into \S+ \(.migration., .batch.\) values \(\?, \?\)$/', (string) $event->sql)) {
            $name = (string) array_values($event->bindings)[0];
            $this->log->write('applied', ['migration' => $name], true);
            array_splice($this->migrations, array_flip($this->migrations)[$name] ?? count($this->migrations));
            $this->tries = $this->kept = [];
        }
    }

    /** Laravel has no event for a statement that throws: it shows by what happens next. */
    private function settle(): void
    {
        [$ran, $this->running] = [$this->running, null];
        if ($ran && $ran['id'] && $this->hears($ran['connection']) && $ran['session']->answers()) {
            $this->log->write('outcome', ['ids' => [$ran['id']], 'was' => 'failed']);
        }
        // Not once a migration has thrown: error reporters run git and the like.
        if ($this->migrations && children_work() !== $this->children && called_by('runUp')) {
            $this->blind('process');
        }
        // The commit of a transaction that is still open would go unheard.
        foreach ($ran && ! $this->hears($ran['connection']) ? $this->sessions : [] as $session) {
            $this->resolve($session, 0, 'committed');
        }
    }

    private function closed(object $connection, string $how): void
    {
        $this->close($connection, $connection->transactionLevel(), $how);
    }

    private function close(object $connection, int $level, string $how): void
    {
        $this->settle();
        foreach ($this->sessions as $session) {
            if ($session->pdo() === $connection->getRawPdo()) {
                $this->resolve($session, $level, $how);
            }
        }
    }

    private function resolve(Session $session, int $level, string $how): void
    {
        $deeper = array_filter($session->open, fn ($depth) => $depth > $level);
        if ($how === 'committed' && $level > 0) {
            $session->open = array_map(fn ($depth) => min($depth, $level), $session->open);
        } elseif ($deeper) {
            $this->log->write('outcome', ['ids' => array_keys($deeper), 'was' => $how], true);
            $session->open = array_diff_key($session->open, $deeper);
            if ($how !== 'committed') {
                $this->kept = array_diff_key($this->kept, $deeper);
            }
        }
    }

    private function end(): void
    {
        if ((error_get_last()['type'] ?? 0) & (E_ERROR | E_CORE_ERROR | E_COMPILE_ERROR)) {
            $this->running = null; // PHP died in it, which does not say that it failed
        }
        $this->settle();
        foreach ($this->sessions as $session) {
            if (! $session->open && $changes = $session->changes()) {
                $this->log->write('changed', $changes);
            }
        }
        $this->log->write('end', [], true);
    }

    private function session(object $connection, bool $untouched): Session
    {
        try {
            if (! $connection->getRawPdo()) {
                $connection->reconnect();
            }
            $pdo = $connection->getPdo();
        } catch (\Throwable $e) {
            $pdo = null; // the statement will meet the same error
        }
        foreach ($this->sessions as $session) {
            if ($pdo && $session->pdo() === $pdo) {
                return $session;
            }
        }
        $driver = $connection->getDriverName();
        $session = new Session(count($this->sessions) + 1, $pdo, $this->settings->catalog->$driver);
        $this->sessions[] = $session;
        $session->before = $untouched ? $session->parts() : null;
        $schema = $session->before === null ? null : array_values($session->before);
        $this->log->write('connection', ['id' => $session->id, 'driver' => $driver, 'schema' => $schema]);

        return $session;
    }

    private function knows(object $connection): bool
    {
        return isset($this->settings->quoting->{$connection->getDriverName()});
    }

    /** Migrations of data sometimes turn events off, to save memory. */
    private function hears(object $connection): bool
    {
        return $connection->getEventDispatcher() === $this->events && $this->listener->get();
    }

    private function migration(): ?string
    {
        return end($this->migrations) ?: null;
    }

    private function blind(string $why): void
    {
        $record = ['why' => $why, 'migration' => $this->migration()];
        if (! in_array($record, $this->said, true)) {
            $this->said[] = $record;
            $this->log->write('blind', $record, true);
        }
    }
}

function called_by(string $method): bool
{
    return in_array($method, array_column(debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS), 'function'), true);
}

/** A number that grows each time a child process has ended. */
function children_work(): int
{
    return function_exists('getrusage') ? getrusage(1)['ru_minflt'] ?? 0 : 0;
}

/** Our copies of a huge statement must not count against the app's memory_limit. */
function with_room_for(string $sql, \Closure $work): array
{
    $limit = strlen($sql) > 1 << 16 && function_exists('ini_set') ? ini_set('memory_limit', '-1') : false;
    try {
        return $work($sql);
    } finally {
        if ($limit !== false) {
            @ini_set('memory_limit', $limit);
        }
    }
}
