<?php

// What it takes to tell whether a migration would empty the Redis database of a queue.

namespace Deploykit\Probe;

function migration_sources(array $arguments): array
{
    $migrator = app('migrator');
    $files = $migrator->getMigrationFiles(array_merge($migrator->paths(), [database_path('migrations')]));
    $stores = [];
    foreach (array_filter((array) config('cache.stores'), 'is_array') as $name => $store) {
        $onRedis = ($store['driver'] ?? null) === 'redis';
        $stores[$name] = [
            'connection' => $onRedis ? $store['connection'] ?? 'default' : null,
            'members' => array_values($store['stores'] ?? []),
        ];
    }
    $redis = (array) config('database.redis');
    $names = array_diff(array_keys(array_filter($redis + ($redis['clusters'] ?? []), 'is_array')), ['options', 'clusters']);

    return [
        'sources' => (object) array_map('file_get_contents', array_intersect_key($files, array_flip($arguments['names']))),
        'stores' => (object) $stores,
        'servers' => (object) array_filter(array_map(__NAMESPACE__.'\redis_server', array_combine($names, $names))),
    ];
}
