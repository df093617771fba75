<?php

// Where the app keeps its jobs and its cache.

namespace Deploykit\Probe;

/** Those with an odd setting come last, so that a store is known by the name of a sound one. */
function describe_connections(): array
{
    $all = [];
    foreach (array_filter((array) config('queue.connections'), fn ($it) => $it !== null) as $name => $config) {
        $all[$name] = ['name' => "$name"] + describe_connection("$name", $config) + ['driver' => 'unknown'];
    }

    return array_filter($all, fn ($it) => ! isset($it['odd'])) + $all;
}

/** @param mixed $config */
function describe_connection(string $name, $config): array
{
    $at = "queue.connections.$name";
    $own = read_each(['driver' => fn () => as_text(as_array($config, $at)['driver'] ?? 'null', "$at.driver")]);
    $driver = $own['driver'] ?? null;
    if ($driver === null) {
        return $own;
    }
    $members = fn () => array_map(
        fn ($member) => (string) as_text($member, "$at.connections.*"),
        array_values(as_array($config['connections'] ?? null, "$at.connections"))
    );
    $address = array_filter(array_intersect_key($config, ['host' => 1, 'port' => 1, 'prefix' => 1]), 'is_scalar');

    return $own + ['address' => implode(' ', $address), 'forwards' => queue_forwards($name)] + read_each([
        'redis' => fn () => $driver === 'redis' ? redis_server_of($config, $at) : null,
        'table' => fn () => database_table($config, $at),
        'members' => fn () => $driver === 'failover' ? $members() : [],
        'queue' => fn () => as_text($config['queue'] ?? 'default', "$at.queue"),
        'retry_after' => fn () => as_number($config['retry_after'] ?? 60, "$at.retry_after"),
        'block_for' => fn () => $driver === 'redis' ? as_number($config['block_for'] ?? null, "$at.block_for") : null,
    ]);
}

function describe_cache(): array
{
    $name = text_setting('cache.default') ?? 'null';
    $at = "cache.stores.$name";
    $cache = as_array(config($at), $at);
    $driver = as_text($cache['driver'] ?? 'null', "$at.driver");
    $prefix = fn () => (string) text_setting(isset($cache['prefix']) ? "$at.prefix" : 'cache.prefix');
    $locks = fn () => redis_server(as_text($cache['lock_connection'], "$at.lock_connection"));

    return [
        'name' => $name,
        'driver' => $driver,
        'prefix' => in_array($driver, ['file', 'array', 'null'], true) ? (string) unless_odd($prefix) : $prefix(),
        'redis' => $driver === 'redis' ? redis_server_of($cache, $at) : null,
        'table' => database_table($cache, $at),
        'redis_locks' => $driver === 'redis' && isset($cache['lock_connection']) ? unless_odd($locks) : null,
    ];
}

/** Of the queue connection or the cache store whose settings are at `$at`. */
function redis_server_of(array $store, string $at): array
{
    $name = as_text($store['connection'] ?? null, "$at.connection") ?: 'default';
    if (! $server = redis_server($name)) {
        throw new OddSetting("$at.connection leads to database.redis.$name, which is not defined");
    }

    return $server;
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

function sqlite_files(): array
{
    $ofStore = function (string $stores, string $default): ?string {
        $at = "$stores.".text_setting($default);
        $store = as_array(config($at), $at);

        return ($store['driver'] ?? null) === 'database' ? text_setting("$at.connection") : null;
    };
    $used = array_filter(array_map(__NAMESPACE__.'\unless_odd', [
        fn () => text_setting('database.default'),
        fn () => text_setting('queue.failed.database'),
        fn () => $ofStore('cache.stores', 'cache.default'),
        fn () => $ofStore('queue.connections', 'queue.default'),
        fn () => config('session.driver') === 'database' ? text_setting('session.connection') : null,
    ]));

    return array_filter(array_map(fn ($name) => unless_odd(fn () => sqlite_file($name)), array_combine($used, $used)));
}
