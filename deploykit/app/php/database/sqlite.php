<?php

// Writing to a SQLite file beside its workers.
//
// In a DEFERRED transaction, Laravel's default, a worker reads its job and then writes. If another
// writer comes between the two, SQLite fails the worker at once, and Laravel fails the job.

namespace Deploykit\Probe;

use Illuminate\Database\Connection;

// The bytes that SQLite's readers lock, as its file format lays them down: [suffix, start, length].
const READERS_OF_FILE = ['', 0x40000000, 512];
const READERS_OF_WAL = ['-shm', 123, 5];
// Seconds. In WAL mode a reader may stay for ever, as a replicator does: that is waited out once.
const WAL_PATIENCE = 1;
const WAL_PATIENCE_AGAIN = 0.03;

function sqlite_file(string $connection): ?string
{
    $config = database_config($connection);
    $file = (string) ($config['database'] ?? '');
    if (($config['driver'] ?? null) !== 'sqlite' || $file === '' || preg_match('/:memory:|mode=memory/', $file)) {
        return null;
    }

    return real_path($file[0] === '/' ? $file : base_path($file));
}

/** Like realpath(), for a file that may not exist yet. */
function real_path(string $path, int $links = 8): string
{
    if (is_link($path) && $links) {
        $target = readlink($path);

        return real_path($target[0] === '/' ? $target : dirname($path)."/$target", $links - 1);
    }

    return realpath($path) ?: real_path(dirname($path), $links).'/'.basename($path);
}

/** Begins a transaction that writes, and never waits with a lock in hand. Gives what to call after its end. */
function take_sqlite(Connection $db, int $seconds): \Closure
{
    $db->unprepared('PRAGMA busy_timeout = 0');
    $pdo = $db->getPdo();
    $defers = PHP_VERSION_ID < 80400 || strtoupper($db->getConfig('transaction_mode') ?? 'DEFERRED') === 'DEFERRED';
    try {
        for ($start = microtime(true); ($waited = microtime(true) - $start) < $seconds; usleep(3000)) {
            $begin = fn () => $defers && libc() ? begin_between_readers($pdo, $waited) : begin_exclusive($pdo);
            if ($afterwards = unless_error(LOCKED, null, $begin)) {
                return $afterwards;
            }
        }
        throw new \RuntimeException('The database is locked.');
    } finally {
        $pdo->exec('PRAGMA busy_timeout = 60000');
    }
}

function begin_exclusive(\PDO $pdo): \Closure
{
    $pdo->exec('BEGIN EXCLUSIVE');

    return fn () => null;
}

/**
 * SQLite takes the writer's lock first, and only then learns of the readers. This shuts them out
 * first, in one system call that gets all of their locks or none. Null if one is there.
 */
function begin_between_readers(\PDO $pdo, float $waited): ?\Closure
{
    static $patience = WAL_PATIENCE;
    [$release, $begun] = [null, false];
    $pdo->exec('BEGIN');
    try {
        $pdo->query('SELECT count(*) FROM sqlite_master')->fetchAll(); // our own read lock would later undo the rest
        $inWal = $pdo->query('PRAGMA journal_mode')->fetchColumn() === 'wal';
        [$suffix, $start, $length] = $inWal ? READERS_OF_WAL : READERS_OF_FILE;
        $descriptor = descriptor_of($pdo->query('PRAGMA database_list')->fetchColumn(2).$suffix);
        $doWithout = $descriptor === null || ($inWal && $waited > $patience);
        $release = $doWithout ? null : lock_bytes($descriptor, $start, $length);
        if ($release) {
            $pdo->exec('PRAGMA incremental_vacuum(1)'); // takes the writer's lock, and changes no data
            $begun = true;
        }
    } finally {
        if (! $begun) {
            // After an I/O error SQLite has rolled back by itself. The readers must get in all the same.
            unless_error('//', null, fn () => $pdo->exec('ROLLBACK'));
            if ($release) {
                $release();
            }
        }
    }
    $patience = $begun ? WAL_PATIENCE : ($doWithout ? WAL_PATIENCE_AGAIN : $patience);

    return $doWithout ? begin_exclusive($pdo) : $release;
}

/** SQLite's own. Closing one of ours would drop every lock that this process has on the file. */
function descriptor_of(string $file): ?int
{
    clearstatcache();
    $real = realpath($file);
    foreach ($real ? @scandir('/proc/self/fd') ?: [] : [] as $descriptor) {
        $link = "/proc/self/fd/$descriptor";
        if (@readlink($link) === $real && lstat($link)['mode'] & 0200) { // one that only reads cannot lock
            return (int) $descriptor;
        }
    }

    return null;
}

/** Gives what unlocks them, or null if another process holds any. */
function lock_bytes(int $descriptor, int $start, int $length): ?\Closure
{
    [$unlock, $tryLock] = [0, 2]; // F_ULOCK and F_TLOCK
    $lockf = fn (int $how) => libc()->lseek($descriptor, $start, SEEK_SET) === $start
        && libc()->lockf($descriptor, $how, $length) === 0;

    return $lockf($tryLock) ? fn () => $lockf($unlock) : null;
}

/** PHP itself cannot lock part of a file. Null without FFI, or where an offset may not be a `long`. */
function libc(): ?object
{
    static $loaded;
    $load = fn () => \FFI::cdef('long lseek(int, long, int); int lockf(int, int, long);');
    $loaded ??= [unless_error('//', null, $load)];

    return PHP_INT_SIZE === 8 ? $loaded[0] : null;
}
