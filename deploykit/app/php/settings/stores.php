<?php

// Where the app keeps its jobs and its cache.

namespace Deploykit\Probe;

function describe_connection(string $name, array $config): array
{
    $driver = $config['driver'] ?? 'null';
    $address = array_filter(array_intersect_key($config, ['host' => 1, 'port' => 1, 'prefix' => 1]), 'is_scalar');

    return [
        'name' => $name,
        'driver' => $driver,
        'queue' => (string) ($config['queue'] ?? 'default'),
        'retry_after' => (float) ($config['retry_after'] ?? 60),
        'block_for' => isset($config['block_for']) ? (float) $config['block_for'] : null,
        'redis' => $driver === 'redis' ? redis_server($config['connection'] ?? 'default') : null,
        'table' => database_table($config),
        'address' => implode(' ', $address),
        'members' => $driver === 'failover' ? array_values($config['connections'] ?? []) : [],
        'forwards' => queue_forwards($name),
    ];
}

function describe_cache(array $cache): array
{
    $onRedis = ($cache['driver'] ?? null) === 'redis';

    return [
        'driver' => $cache['driver'] ?? 'null',
        'prefix' => (string) ($cache['prefix'] ?? config('cache.prefix')),
        'redis' => $onRedis ? redis_server($cache['connection'] ?? 'default') : null,
        'table' => database_table($cache),
        'redis_locks' => $onRedis && isset($cache['lock_connection']) ? redis_server($cache['lock_connection']) : null,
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
