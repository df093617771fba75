<?php

// Reading a table of jobs. A table that is not there has none.

namespace Deploykit\Probe;

function has_table(string $connection): bool
{
    return read_jobs($connection, false, fn ($jobs) => is_bool($jobs()->exists()));
}

function count_rows(string $connection): int
{
    return read_jobs($connection, 0, fn ($jobs) => $jobs()->count());
}

/** A table that is locked may hold anything. */
function has_rows(string $connection): bool
{
    return unless_error(LOCKED, true, fn () => read_jobs($connection, false, fn ($jobs) => $jobs()->exists(), 2));
}

/** Whether a worker of these queues may be in a job. */
function any_row_reserved(string $connection, array $queues): bool
{
    $queues = array_map([app('queue')->connection($connection), 'getQueue'], $queues);
    $any = fn ($jobs) => $jobs()->whereIn('queue', $queues)->whereNotNull('reserved_at')->exists();

    return unless_error(LOCKED, true, fn () => read_jobs($connection, false, $any, 1));
}

/**
 * A page of the rows whose ids are in `ranges`, which are inclusive and in order.
 *
 * `witnesses` are rows that were read before, as [id, print], lowest first. `floor` is the highest
 * of them that is still there; every id above it is read, whatever `ranges` says.
 */
function unread_rows(
    string $connection,
    array $ranges,
    ?array $witnesses,
    int $limit,
    int $bytes,
    ?array $sieve = null
): array {
    $sieve = $sieve ? Sieve::told($sieve) : null;
    $read = function (\Closure $jobs) use ($ranges, $witnesses, $limit, $bytes, $sieve): array {
        if (($floor = standing_witness($jobs, $witnesses)) !== null) {
            $ranges = array_filter($ranges, fn ($range) => $range[0] <= $floor);
        }
        $chunks = array_merge(array_chunk($ranges, 200), $floor === null ? [] : [[[$floor + 1, PHP_INT_MAX]]]);
        [$ids, $full] = page_of_ids($jobs, $chunks, $limit, $bytes);
        $rows = job_rows($jobs()->whereIntegerInRaw('id', $ids), $sieve);

        return ['floor' => $floor, 'full' => $full, 'rows' => $rows];
    };

    return read_jobs($connection, ['floor' => -1, 'rows' => [], 'full' => false], $read);
}

/**
 * The tables that hold this app's jobs, and that its settings no longer name. It searches the servers
 * of the given queue connections, and those of `files` that are SQLite.
 */
function forsaken_tables(array $connections, array $files): array
{
    $files = preg_grep('~^/dev/|-(wal|shm|journal)$~', $files, PREG_GREP_INVERT);
    [$ours, $found] = [[], []];
    foreach ($connections as $name) {
        $config = config('queue.connections')[$name];
        $db = app('db')->connection($config['connection'] ?? null);
        ['database' => $place, 'name' => $table] = database_table($config, "queue.connections.$name");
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
