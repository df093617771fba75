<?php

// The app's resolved configuration.

namespace Deploykit\Probe;

use Illuminate\Queue\QueueManager;
use Illuminate\Queue\Worker;
use Illuminate\Support\ServiceProvider;

function settings(): array
{
    $connections = [];
    foreach (array_filter((array) config('queue.connections'), 'is_array') as $name => $config) {
        $driver = $config['driver'] ?? 'null';
        $connections[$name] = [
            'name' => (string) $name,
            'driver' => $driver,
            'queue' => (string) ($config['queue'] ?? 'default'),
            'retry_after' => (float) ($config['retry_after'] ?? 60),
            'block_for' => isset($config['block_for']) ? (float) $config['block_for'] : null,
            'redis' => $driver === 'redis' ? redis_server($config['connection'] ?? 'default') : null,
            'table' => database_table($config),
            'address' => implode(' ', array_filter(array_intersect_key($config, ['host' => 1, 'port' => 1, 'prefix' => 1]), 'is_scalar')),
            'members' => $driver === 'failover' ? array_values($config['connections'] ?? []) : [],
            'forwards' => queue_forwards((string) $name),
        ];
    }
    $connections += ['null' => ['name' => 'null', 'driver' => 'null']];
    $store = config('cache.default') ?? 'null';
    $cache = config("cache.stores.$store") ?? [];
    $source = app()->configurationIsCached() ? app()->getCachedConfigPath() : app()->environmentFilePath();

    return [
        'laravel' => app()->version(),
        'base_path' => base_path(),
        'default_connection' => config('queue.default') ?? 'null',
        'connections' => $connections,
        'cache' => [
            'name' => $store,
            'driver' => $cache['driver'] ?? 'null',
            'prefix' => (string) ($cache['prefix'] ?? config('cache.prefix')),
            'redis' => ($cache['driver'] ?? null) === 'redis' ? redis_server($cache['connection'] ?? 'default') : null,
            'table' => database_table($cache),
            'redis_locks' => isset($cache['lock_connection']) && $cache['driver'] === 'redis' ? redis_server($cache['lock_connection']) : null,
        ],
        'pausable' => method_exists(QueueManager::class, 'pauseAll') && (Worker::$pausable ?? true),
        'restartable' => Worker::$restartable ?? true,
        'pops_itself' => (bool) \Closure::bind(fn () => static::$popCallbacks ?? [], null, Worker::class)(),
        'pcntl' => extension_loaded('pcntl'),
        'sqlite_files' => (object) sqlite_files($cache),
        'has_key' => (bool) config('app.key'),
        'config_cached' => app()->configurationIsCached(),
        'config_file' => $source,
        'reload_commands' => array_values(ServiceProvider::$reloadCommands ?? []),
        'horizon' => horizon_settings(),
    ];
}

/** Each name that Queue::forward() turns into another on this connection, for workers as well. */
function queue_forwards(string $connection): array
{
    if (! app()->bound('queue.routes') || ! method_exists($routes = app('queue.routes'), 'forwardedQueue')) {
        return [];
    }
    app('queue'); // a provider may forward only once this is resolved
    $names = array_keys((fn () => $this->forwards)->call($routes));
    $pairs = array_map(fn ($name) => ["$name", (string) $routes->forwardedQueue($name, $connection)], $names);

    return array_values(array_filter($pairs, fn ($pair) => $pair[0] !== $pair[1]));
}

function sqlite_files(array $cache): array
{
    $queue = config('queue.connections')[config('queue.default')] ?? [];
    $used = [
        config('database.default'),
        config('queue.failed.database'),
        ($cache['driver'] ?? null) === 'database' ? $cache['connection'] ?? null : null,
        ($queue['driver'] ?? null) === 'database' ? $queue['connection'] ?? null : null,
        config('session.driver') === 'database' ? config('session.connection') : null,
    ];
    $used = array_filter($used);

    return array_filter(array_map(__NAMESPACE__.'\sqlite_file', array_combine($used, $used)));
}

/** Like realpath(), for a file that may not exist yet. */
function real_path(string $path, int $links = 8): string
{
    if (is_link($path) && $links) {
        $target = readlink($path);

        return real_path($target[0] === '/' ? $target : dirname($path)."/$target", $links - 1);
    }

    return realpath($path) ?: real_path(dirname($path), $links).'/'.basename($path);
}

function existing_files(array $arguments): array
{
    return array_values(array_filter($arguments['paths'], 'file_exists'));
}

/** The names of `queue:work` and of the commands that extend it. */
function worker_commands(): array
{
    $commands = app(\Illuminate\Contracts\Console\Kernel::class)->all();

    return array_keys(array_filter($commands, fn ($command) => $command instanceof \Illuminate\Queue\Console\WorkCommand));
}

function pending_migrations(): array
{
    $migrator = app('migrator');
    $names = own_migrations();
    $dumps = array_map('basename', glob(database_path('schema/*-schema.*')) ?: []);
    $sqlite = sqlite_file((string) config('database.default'));
    if (! $names && ! $dumps) {
        return [];
    }
    if ($sqlite && ! is_file($sqlite) || ! $migrator->repositoryExists()) {
        return $names ?: $dumps;
    }

    return array_values(array_diff($names, $migrator->getRepository()->getRan()));
}

/** The migrations that have run, and that this release has no file for. */
function foreign_migrations(): array
{
    $migrator = app('migrator');
    $sqlite = sqlite_file((string) config('database.default'));
    $ran = $sqlite && ! is_file($sqlite) || ! $migrator->repositoryExists() ? [] : $migrator->getRepository()->getRan();

    return array_values(array_diff($ran, own_migrations()));
}

function own_migrations(): array
{
    return array_keys(app('migrator')->getMigrationFiles(array_merge(app('migrator')->paths(), [database_path('migrations')])));
}
