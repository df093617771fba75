<?php

// Boots the app in the working directory, as artisan does.

require getcwd().'/vendor/autoload.php';

(require getcwd().'/bootstrap/app.php')->make(Illuminate\Contracts\Console\Kernel::class)->bootstrap();

function create_tables(): void
{
    Illuminate\Support\Facades\DB::unprepared('
        create table failed_jobs (
            id integer primary key, uuid text unique, connection text, queue text,
            payload text, exception text, failed_at text
        );
        create table job_batches (
            id text primary key, name text, options text, failed_job_ids text,
            total_jobs integer, pending_jobs integer, failed_jobs integer,
            created_at integer, cancelled_at integer, finished_at integer
        );
    ');
}

/** Runs a case's dispatch.php outside any class, so that its closures have no scope. */
function run_dispatch_script(string $path): int
{
    try {
        require $path;

        return 0;
    } catch (Throwable $error) {
        echo $error::class.': '.$error->getMessage()."\n";

        return 1;
    }
}
