<?php

// Which migrations there are, and whether another tool is running one.

namespace Deploykit\Probe;

function pending_migrations(): array
{
    $names = array_keys(migration_files());
    $dumps = array_map('basename', glob(database_path('schema/*-schema.*')) ?: []);
    if (! $names && ! $dumps) {
        return [];
    }
    $ran = migrations_that_ran();

    return $ran === null ? ($names ?: $dumps) : array_values(array_diff($names, $ran));
}

/** The migrations that have run, and that this release has no file for. */
function foreign_migrations(): array
{
    return array_values(array_diff(migrations_that_ran() ?? [], array_keys(migration_files())));
}

/** What it takes to tell whether one of these migrations would empty the Redis database of a queue. */
function migration_sources(array $names): array
{
    $files = array_intersect_key(migration_files(), array_flip($names));
    $text = fn ($value) => unless_odd(fn () => as_text($value, ''));
    $stores = [];
    foreach (array_filter((array) config('cache.stores'), 'is_array') as $name => $store) {
        $onRedis = ($store['driver'] ?? null) === 'redis';
        $stores[$name] = [
            'connection' => $onRedis ? $text($store['connection'] ?? 'default') : null,
            'members' => array_values(array_filter(array_map($text, (array) ($store['stores'] ?? [])))),
        ];
    }
    $redis = (array) config('database.redis');
    $entries = array_filter($redis + (array) ($redis['clusters'] ?? []), 'is_array');
    $servers = array_diff(array_keys($entries), ['options', 'clusters']);
    $server = fn ($name) => unless_odd(fn () => redis_server("$name"));

    return [
        'sources' => (object) array_map('file_get_contents', $files),
        'stores' => (object) $stores,
        'servers' => (object) array_filter(array_map($server, array_combine($servers, $servers))),
    ];
}

/** How one host tells the others that another tool's migration is running on it. */
function announce_migration(string $id, float $seconds): void
{
    write_cache(fn () => cache()->put("deploykit:migrating:{$id}", 1, (int) ceil($seconds)));
}

function migration_announced(string $id): bool
{
    return cache()->has("deploykit:migrating:{$id}");
}
