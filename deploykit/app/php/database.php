<?php

// Reaching the app's database without getting in the way of its workers or its migrations.

namespace Deploykit\Probe;

use Illuminate\Cache\DatabaseStore;
use Illuminate\Support\ConfigurationUrlParser;

const NO_TABLE = '/SQLSTATE\[(42S02|42P01)\]|no such table|Database (file at path \[|\().* does not exist/';
const LOCKED = '/database (table |schema )?is locked|Lock wait timeout|SQLSTATE\[(55P03|40001|40P01)\]/';

/** Where a queue connection or a cache store keeps its rows, if it is in a database that we know. */
function database_table(array $store): ?array
{
    $name = $store['connection'] ?? config('database.default');
    if (($store['driver'] ?? null) !== 'database' || ! is_string($name)) {
        return null;
    }
    $config = (new ConfigurationUrlParser)->parseConfiguration(config("database.connections.$name") ?? []);
    $config = ($config['write'][0] ?? $config['write'] ?? []) + $config;
    $list = fn ($value) => implode(',', (array) $value);
    $address = ($config['unix_socket'] ?? '') ?: $list($config['host'] ?? '').':'.($config['port'] ?? '');
    $server = str_replace('localhost:', '127.0.0.1:', $address).'/'.($config['database'] ?? '');
    $places = [
        'sqlite' => fn () => sqlite_file($name) ?? 'memory',
        'mysql' => fn () => $server,
        'mariadb' => fn () => $server,
        'pgsql' => fn () => "$server/".$list($config['search_path'] ?? $config['schema'] ?? 'public'),
    ];
    $place = $places[$config['driver'] ?? ''] ?? null;

    return $place ? ['database' => $place(), 'name' => ($config['prefix'] ?? '').($store['table'] ?? '')] : null;
}

/** What `$work` gives, or `$instead` if it fails in the way that the pattern describes. */
function unless_error(string $pattern, $instead, \Closure $work)
{
    try {
        return $work();
    } catch (\Throwable $e) {
        if (preg_match($pattern, $e->getMessage())) {
            return $instead;
        }
        throw $e;
    }
}

/**
 * Runs `$work` in one transaction, which waits for a lock for `$seconds` at most. One that only
 * reads sees a single moment and locks no row. Laravel's own transactions can be told neither.
 */
function in_transaction($db, bool $writes, int $seconds, \Closure $work)
{
    try {
        if ($db->getDriverName() === 'sqlite') {
            $afterwards = $writes ? take_sqlite($db, $seconds) : null;
            $db->unprepared('PRAGMA busy_timeout = '.$seconds * 1000 .($writes ? '' : '; BEGIN'));
        } elseif ($db->getDriverName() === 'pgsql') {
            // A writer gives up within `deadlock_timeout`, so the victim is never a migration.
            $mode = $writes ? 'READ COMMITTED' : 'REPEATABLE READ READ ONLY';
            $db->unprepared("BEGIN ISOLATION LEVEL $mode; SET LOCAL lock_timeout = ".($writes ? 500 : $seconds * 1000));
        } else {
            $db->unprepared("SET SESSION lock_wait_timeout = $seconds, innodb_lock_wait_timeout = $seconds");
            $db->unprepared($writes ? 'START TRANSACTION' : 'START TRANSACTION READ ONLY');
        }
        $result = $work();
        $db->getPdo()->exec('COMMIT'); // not through Laravel, which would repeat it on a new connection

        return $result;
    } catch (\Throwable $e) {
        unless_error('//', null, fn () => $db->getRawPdo() instanceof \PDO && $db->getPdo()->exec('ROLLBACK'));
        throw $e;
    } finally {
        isset($afterwards) && $afterwards();
    }
}

/** Gives `$work` a function that starts a query on the table of a queue connection. */
function on_jobs(string $connection, bool $writes, int $seconds, \Closure $work)
{
    $config = config('queue.connections')[$connection];
    $db = app('db')->connection($config['connection'] ?? null);

    return in_transaction($db, $writes, $seconds, fn () => $work(fn () => $db->table($config['table'])->useWritePdo()));
}

/** Writes to the cache. Until a migration has made its table, no worker is there to read it. */
function write_cache(\Closure $write): void
{
    $store = cache()->getStore();
    if (! $store instanceof DatabaseStore) {
        $write();
    } elseif (($db = $store->getConnection())->getDriverName() === 'sqlite') {
        unless_error(NO_TABLE, null, fn () => in_transaction($db, true, 8, $write));
    } else {
        unless_error(NO_TABLE, null, $write);
    }
}

/** Whether the cache answers, or lacks only its table. Any other failure is thrown. */
function has_cache(): bool
{
    return unless_error(NO_TABLE, false, function () {
        cache()->get(PAUSE_KEY);

        return true;
    });
}

/** When each key with this beginning ends in a database cache. Laravel's "for ever" is ten years. */
function cache_rows(string $start): array
{
    $store = cache()->getStore();
    if (! $store instanceof DatabaseStore) {
        return [];
    }
    $rows = (fn () => $this->table())->call($store)->useWritePdo();
    $from = $store->getPrefix().$start;
    $ends = [];
    // A prefix may hold LIKE's own signs, so the match is loose there and exact here.
    foreach ($rows->where('key', 'like', preg_replace('/[%\\\\]/', '_', $from).'%')->pluck('expiration', 'key') as $key => $time) {
        if (strpos($key, $from) === 0) {
            $ends[substr($key, strlen($store->getPrefix()))] = $time > time() + 5 * 365 * 86400 ? null : (int) $time;
        }
    }

    return $ends;
}
