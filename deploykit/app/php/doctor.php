<?php

// What only the doctor asks. Nothing here writes, and no secret is given away.

namespace Deploykit\Probe;

use Illuminate\Container\Container;
use Illuminate\Foundation\Bootstrap\LoadConfiguration;
use Illuminate\Foundation\Bootstrap\LoadEnvironmentVariables;
use Illuminate\Support\Arr;

function app_extras(array $arguments): array
{
    $afterCommit = array_filter((array) config('queue.connections'), fn ($config) => $config['after_commit'] ?? false);

    return [
        'after_commit' => array_map('strval', array_keys($afterCommit)),
        'key_print' => hash_hmac('sha256', (string) config('app.key'), $arguments['salt']),
    ];
}

/** The prefixes that .env and config/ give with these variables. No provider is booted for it. */
function prefixes_with(array $overrides): array
{
    [$running, $server, $env] = [app(), $_SERVER, $_ENV];
    $overrides += ['APP_CONFIG_CACHE' => '/dev/null/none'];
    $override = function () use ($overrides) {
        [$_SERVER, $_ENV] = [$overrides + $_SERVER, $overrides + $_ENV];
    };
    try {
        $override();
        $app = require $running->bootstrapPath('app.php');
        (new LoadEnvironmentVariables)->bootstrap($app);
        $override(); // .env may overwrite what it has set before
        (new LoadConfiguration)->bootstrap($app);

        return key_prefixes();
    } finally {
        [$_SERVER, $_ENV] = [$server, $env];
        Container::setInstance($running);
    }
}

function key_prefixes(): array
{
    $prefixes = ['cache' => config('cache.stores.'.config('cache.default').'.prefix') ?? config('cache.prefix')];
    foreach ((array) config('queue.connections') as $name => $config) {
        if (($config['driver'] ?? null) === 'redis') {
            $prefixes["queue:$name"] = redis_server($config['connection'] ?? 'default')['prefix'] ?? '';
        }
    }

    return $prefixes;
}

function prefixes_from_app_name(): array
{
    return array_keys(array_diff_assoc(prefixes_with([]), prefixes_with(['APP_NAME' => 'deploykit renamed'])));
}

function env_is_newer_than_cache(): bool
{
    [$cache, $dotenv] = [app()->getCachedConfigPath(), app()->environmentFilePath()];

    return app()->configurationIsCached() && is_file($dotenv) && filemtime($dotenv) >= filemtime($cache);
}

/** For an app that was booted without that cache. Gives only the names of settings. */
function settings_unlike(array $arguments): array
{
    $cached = Arr::dot(require $arguments['cache']);
    $differs = fn ($value, $key) => array_key_exists($key, $cached) && ! is_object($value) && $value !== $cached[$key];

    return array_keys(array_filter(Arr::dot(config()->all()), $differs, ARRAY_FILTER_USE_BOTH));
}

/** What each primary behind a queue connection (or the cache) says of itself. */
function redis_health(array $arguments): array
{
    $name = $arguments['connection'] === null ? cache_connection() : queue_connection($arguments['connection']);

    return with_redis($name, fn ($redis) => array_map(function (\Closure $node) {
        unless_denied(fn () => $node('PING'), null); // any other failure is thrown
        preg_match_all('/^(\w+):(.*?)\r?$/m', unless_error('//', '', fn () => $node('INFO')), $info);
        $save = unless_error('//', [], fn () => $node('CONFIG', 'GET', 'save'));

        return ['info' => (object) array_combine($info[1], $info[2]), 'save' => $save[1] ?? $save['save'] ?? null];
    }, redis_nodes($redis)));
}

function failed_store(): array
{
    $failer = app('queue.failer');
    $driver = $failer instanceof \Illuminate\Queue\Failed\NullFailedJobProvider ? 'null' : (string) config('queue.failed.driver');
    if (! preg_match('/^Illuminate\\\\Queue\\\\Failed\\\\Database/', get_class($failer))) {
        return ['driver' => $driver];
    }
    $store = ['driver' => $driver, 'table' => config('queue.failed.table')];
    $db = app('db')->connection(config('queue.failed.database'));

    return $store + unless_error(NO_TABLE, ['exists' => false], fn () => in_transaction($db, false, 5, function () use ($db, $store) {
        $first = $db->table($store['table'])->useWritePdo()->orderBy('id')->value('failed_at');

        return ['rows' => $db->table($store['table'])->useWritePdo()->count(), 'oldest' => $first ? time() - strtotime($first) : 0];
    }));
}

/** The `queue:` commands in the schedule, each from its name on. */
function scheduled_queue_commands(): array
{
    app(\Illuminate\Contracts\Console\Kernel::class)->all(); // this loads routes/console.php
    $events = app(\Illuminate\Console\Scheduling\Schedule::class)->events();
    $here = array_filter($events, fn ($event) => $event->runsInEnvironment(app()->environment()));

    return array_values(preg_filter('/^.*?\b(queue:.*)$/s', '$1', array_map(fn ($event) => (string) $event->command, $here)));
}

/** The class and the timeout of each of a queue's first jobs that has one. */
function waiting_timeouts(array $arguments): array
{
    ['connection' => $connection, 'queue' => $queue, 'limit' => $limit] = $arguments;
    if (config('queue.connections')[$connection]['driver'] === 'redis') {
        $key = queue_key($connection, $queue);
        $payloads = with_redis(queue_connection($connection), fn ($redis) => array_merge(
            $redis->lrange($key, 0, $limit - 1) ?: [],
            $redis->zrange("$key:delayed", 0, $limit - 1) ?: [],
            $redis->zrange("$key:reserved", 0, $limit - 1) ?: []
        ));
    } else {
        $payloads = read_jobs($arguments, [], fn ($jobs) => $jobs()->where('queue', $queue)->orderBy('id')->limit($limit)->pluck('payload')->all(), 2);
    }
    $jobs = array_map(fn ($payload) => is_string($payload) ? json_decode($payload, true) : null, $payloads);
    $timed = array_filter($jobs, fn ($job) => is_numeric($job['timeout'] ?? null));

    return array_values(array_map(fn ($job) => [job_names($job), (float) $job['timeout']], $timed));
}
