<?php

// The app's resolved configuration, and the variables that its workers see.

namespace Deploykit\Probe;

use Illuminate\Queue\QueueManager;
use Illuminate\Queue\Worker;
use Illuminate\Support\ServiceProvider;

const NO_CACHE = ['name' => '', 'driver' => 'null', 'prefix' => ''];

function settings(): array
{
    $chosen = read_each([
        'default_connection' => fn () => text_setting('queue.default') ?? 'null',
        'cache' => fn () => describe_cache(),
    ]);
    $source = app()->configurationIsCached() ? app()->getCachedConfigPath() : app()->environmentFilePath();

    return $chosen + [
        'laravel' => app()->version(),
        'base_path' => base_path(),
        'default_connection' => 'null',
        'connections' => describe_connections() + ['null' => ['name' => 'null', 'driver' => 'null']],
        'cache' => NO_CACHE,
        'pausable' => method_exists(QueueManager::class, 'pauseAll') && (Worker::$pausable ?? true),
        'restartable' => Worker::$restartable ?? true,
        'pops_itself' => (bool) \Closure::bind(fn () => static::$popCallbacks ?? [], null, Worker::class)(),
        'pcntl' => extension_loaded('pcntl'),
        'sqlite_files' => (object) sqlite_files(),
        'has_key' => (bool) config('app.key'),
        'key_fits' => key_fits(),
        'config_cached' => app()->configurationIsCached(),
        'config_file' => $source,
        'reload_commands' => array_values(ServiceProvider::$reloadCommands ?? []),
        'horizon' => horizon_settings(),
    ];
}

/** Enough to tell where the jobs are. */
function settings_without_secrets(): array
{
    $harmless = array_flip(['host', 'port', 'database', 'prefix', 'cluster']);
    $place = fn (?array $server) => $server ? array_intersect_key($server, $harmless) : null;
    $settings = ['cache' => NO_CACHE] + settings();
    $settings['connections'] = array_map(
        fn ($it) => ['redis' => $place($it['redis'] ?? null)] + $it,
        $settings['connections']
    );

    return $settings;
}

function existing_files(array $paths): array
{
    return array_values(array_filter($paths, 'file_exists'));
}

/**
 * Keeps each different set of the workers' variables in a file with no name, which lasts as long as
 * this probe. `ignored` is a pattern of names.
 */
function keep_environments(array $workers, string $ignored): array
{
    static $open = [];
    $kept = [];
    foreach ($workers as $worker) {
        $own = @file_get_contents("/proc/{$worker['pid']}/environ");
        $sets = $own
            ? [assigned(explode("\0", $own))]
            : array_map(__NAMESPACE__.'\launch_environment', $worker['launches']);
        foreach ($sets as $set) {
            $set = array_diff_key($set, array_flip(preg_grep("~^(?:{$ignored})$~", array_keys($set))));
            ksort($set);
            $text = serialize($set);
            $kept[$text]['file'] = $set ? ($open[$text] ??= nameless_file($text))['path'] : '';
            $kept[$text]['pids'][] = $worker['pid'];
        }
    }

    return array_values($kept);
}

function in_maintenance(): bool
{
    clearstatcache();

    return app()->isDownForMaintenance();
}
