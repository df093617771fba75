<?php

namespace App;

/** Writes down when, where and on which release a piece of work started and ended. */
class Stamps
{
    /** Works for $ms, and for as long as the file storage/hold-$id exists. */
    public static function work(int $id, int $ms = 0, string $log = 'jobs'): void
    {
        $start = microtime(true);
        $run = sprintf('%d %d %.6f %d %s', $id, $ms, $start, getmypid(), basename(base_path()));
        self::append($log, $run);
        usleep($ms * 1000);
        while (file_exists(storage_path("hold-$id"))) {
            usleep(10_000);
            clearstatcache();
        }
        self::append($log, sprintf('%s %.6f', $run, microtime(true)));
    }

    private static function append(string $log, string $line): void
    {
        file_put_contents(storage_path("$log.stamps"), "$line\n", FILE_APPEND);
    }
}
