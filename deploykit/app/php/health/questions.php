<?php

// What only the doctor asks. Nothing here writes, and no secret is given away.

namespace Deploykit\Probe;

use Illuminate\Console\Scheduling\Schedule;
use Illuminate\Contracts\Console\Kernel;
use Illuminate\Queue\Failed\NullFailedJobProvider;
use Illuminate\Support\Arr;

function app_extras(string $salt): array
{
    $connections = array_filter((array) config('queue.connections'), 'is_array');
    $afterCommit = array_filter($connections, fn ($config) => $config['after_commit'] ?? false);

    return [
        'after_commit' => array_map('strval', array_keys($afterCommit)),
        'debug' => (bool) config('app.debug'),
        'environment' => (string) app()->environment(),
        'key_print' => hash_hmac('sha256', (string) config('app.key'), $salt),
    ];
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
function settings_unlike(string $cache): array
{
    $cached = Arr::dot(require $cache);
    $differs = fn ($value, $key) => array_key_exists($key, $cached) && ! is_object($value) && $value !== $cached[$key];

    return array_keys(array_filter(Arr::dot(config()->all()), $differs, ARRAY_FILTER_USE_BOTH));
}

/** What each primary behind a queue connection (or the cache) says of itself. */
function redis_health(?string $connection): array
{
    $name = $connection === null ? cache_connection() : queue_connection($connection);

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
    $driver = $failer instanceof NullFailedJobProvider ? 'null' : (string) config('queue.failed.driver');
    if (! preg_match('/^Illuminate\\\\Queue\\\\Failed\\\\Database/', get_class($failer))) {
        return ['driver' => $driver];
    }
    $store = ['driver' => $driver, 'table' => config('queue.failed.table')];
    $db = app('db')->connection(config('queue.failed.database'));
    $count = function () use ($db, $store): array {
        $rows = fn () => $db->table($store['table'])->useWritePdo();
        $first = $rows()->orderBy('id')->value('failed_at');

        return ['rows' => $rows()->count(), 'oldest' => $first ? time() - strtotime($first) : 0];
    };

    return $store + unless_error(NO_TABLE, ['exists' => false], fn () => in_transaction($db, false, 5, $count));
}

/** The `queue:` commands in the schedule, each from its name on. */
function scheduled_queue_commands(): array
{
    app(Kernel::class)->all(); // this loads routes/console.php
    $events = app(Schedule::class)->events();
    $here = array_filter($events, fn ($event) => $event->runsInEnvironment(app()->environment()));
    $commands = array_map(fn ($event) => (string) $event->command, $here);

    return array_values(preg_filter('/^.*?\b(queue:.*)$/s', '$1', $commands));
}

/** The class and the timeout of each of a queue's first jobs that has one. */
function waiting_timeouts(string $connection, string $queue, int $limit): array
{
    $payloads = queue_store($connection)->firstPayloads($queue, $limit);
    $jobs = array_map(fn ($payload) => is_string($payload) ? json_decode($payload, true) : null, $payloads);
    $timed = array_filter($jobs, fn ($job) => is_numeric($job['timeout'] ?? null));

    return array_values(array_map(fn ($job) => [job_names($job), (float) $job['timeout']], $timed));
}
