<?php

// Finding this app's jobs in tables that its settings no longer name.

namespace Deploykit\Probe;

/** Searches the servers of the given queue connections, and those of `files` that are SQLite. */
function forsaken_tables(array $arguments): array
{
    $files = preg_grep('~^/dev/|-(wal|shm|journal)$~', $arguments['files'], PREG_GREP_INVERT);
    [$ours, $found] = [[], []];
    foreach ($arguments['connections'] as $name) {
        $config = config('queue.connections')[$name];
        $db = app('db')->connection($config['connection'] ?? null);
        ['database' => $place, 'name' => $table] = database_table($config);
        if ($db->getDriverName() === 'sqlite') {
            [$ours[], $files[]] = ["$table of $place", $place];
            continue;
        }
        $mysql = $db->getDriverName() !== 'pgsql';
        $schema = $db->getPdo()->query($mysql ? 'select database()' : 'select current_schema()')->fetchColumn();
        $ours[] = strpos($table, '.') ? $table : "$schema.$table";
        $list = "select table_schema, table_name from information_schema.columns where column_name = 'reserved_at'";
        $search = fn () => tables_with_our_jobs($db->getPdo(), $list, $mysql ? '`' : '"');
        array_push($found, ...unless_error('//', [], $search));
    }
    foreach (array_filter(array_unique($files), 'is_file') as $file) {
        $options = [\PDO::ATTR_ERRMODE => \PDO::ERRMODE_EXCEPTION, \PDO::ATTR_TIMEOUT => 2];
        $list = "select name from sqlite_master where type = 'table' and sql like '%reserved_at%'";
        $search = fn () => tables_with_our_jobs(new \PDO("sqlite:$file", null, null, $options), $list, '"');
        array_push($found, ...array_map(fn ($table) => "$table of $file", unless_error('//', [], $search)));
    }

    return array_values(array_diff(array_unique($found), $ours));
}

function tables_with_our_jobs(\PDO $pdo, string $list, string $quote): array
{
    $found = [];
    foreach ($pdo->query($list)->fetchAll(\PDO::FETCH_NUM) as $parts) {
        $table = implode('.', array_map(fn ($part) => $quote.str_replace($quote, $quote.$quote, $part).$quote, $parts));
        $first = fn () => $pdo->query("select payload from $table where queue not like '".OWN_QUEUES."%' limit 1")->fetchColumn();
        $class = json_decode((string) unless_error('//', '', $first), true)['data']['commandName'] ?? null;
        if (is_string($class) && class_exists($class)) {
            $found[] = implode('.', $parts);
        }
    }

    return $found;
}
