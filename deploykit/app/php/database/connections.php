<?php

// Reaching the app's database without getting in the way of its workers or its migrations.

namespace Deploykit\Probe;

use Illuminate\Database\Connection;

const NO_TABLE = '/SQLSTATE\[(42S02|42P01)\]|no such table|Database (file at path \[|\().* does not exist/';
const LOCKED = '/database (table |schema )?is locked|Lock wait timeout|SQLSTATE\[(55P03|40001|40P01)\]/';

/** Where a queue connection or a cache store keeps its rows, if it is in a database that we know. */
function database_table(array $store, string $at): ?array
{
    if (($store['driver'] ?? null) !== 'database') {
        return null;
    }
    $by = empty($store['connection']) ? 'database.default' : "$at.connection";
    $name = preg_replace('/::(read|write)$/', '', (string) text_setting($by));
    if (! $config = database_config($name)) {
        throw new OddSetting("$by leads to database.connections.$name, which is not defined");
    }
    $table = (string) as_text($store['table'] ?? null, "$at.table");

    return reading("database.connections.$name", fn () => table_in($name, $config, $table));
}

function database_config(string $name): array
{
    $at = "database.connections.$name";

    return parsed_connection(config($at), $at, ['url', 'driver', 'unix_socket', 'port', 'database', 'prefix']);
}

function table_in(string $name, array $config, string $table): ?array
{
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

    return $place ? ['database' => $place(), 'name' => ($config['prefix'] ?? '').$table] : null;
}

/**
 * Runs `$work` in one transaction, which waits for a lock for `$seconds` at most. One that only
 * reads sees a single moment and locks no row. Laravel's own transactions can be told neither.
 *
 * @return mixed
 */
function in_transaction(Connection $db, bool $writes, int $seconds, \Closure $work)
{
    $afterwards = null;
    try {
        if ($db->getDriverName() === 'sqlite') {
            $afterwards = $writes ? take_sqlite($db, $seconds) : null;
            $db->unprepared('PRAGMA busy_timeout = '.($seconds * 1000).($writes ? '' : '; BEGIN'));
        } elseif ($db->getDriverName() === 'pgsql') {
            // A writer gives up within `deadlock_timeout`, so the victim is never a migration.
            $mode = $writes ? 'READ COMMITTED' : 'REPEATABLE READ READ ONLY';
            $milliseconds = $writes ? 500 : $seconds * 1000;
            $db->unprepared("BEGIN ISOLATION LEVEL $mode; SET LOCAL lock_timeout = $milliseconds");
        } else {
            $db->unprepared("SET SESSION lock_wait_timeout = $seconds, innodb_lock_wait_timeout = $seconds");
            $db->unprepared($writes ? 'START TRANSACTION' : 'START TRANSACTION READ ONLY');
        }
        $result = $work();
        $db->getPdo()->exec('COMMIT'); // not through Laravel, which would repeat it on a new connection

        return $result;
    } catch (\Throwable $e) {
        if ($db->getRawPdo() instanceof \PDO) {
            unless_error('//', null, fn () => $db->getPdo()->exec('ROLLBACK'));
        }
        throw $e;
    } finally {
        if ($afterwards) {
            $afterwards();
        }
    }
}

/** What `$read` gives, or nothing if the table is not there. */
function read_table(Connection $db, \Closure $read): array
{
    return unless_error(NO_TABLE, [], fn () => in_transaction($db, false, 5, $read));
}

/**
 * Gives `$work` a function that starts a query on the table of a queue connection.
 *
 * @return mixed
 */
function on_jobs(string $connection, bool $writes, int $seconds, \Closure $work)
{
    $config = config('queue.connections')[$connection];
    $db = app('db')->connection($config['connection'] ?? null);
    $table = fn () => $db->table($config['table'])->useWritePdo();

    return in_transaction($db, $writes, $seconds, fn () => $work($table));
}
