<?php

// each.php queue|work NAME...: queues or works off many cases of one app. Each gets a forked
// process and a queue of its own, and leaves its logs and exit status in storage/cases.

require __DIR__.'/boot.php';

$action = $argv[1];

if ($action === 'queue') {
    create_tables();
    DB::disconnect();
}

foreach (array_slice($argv, 2) as $name) {
    $folder = storage_path("cases/{$action}/{$name}");
    mkdir("{$folder}/logs", recursive: true);

    if (pcntl_fork() === 0) {
        app()->useStoragePath($folder);
        config([
            'queue.connections.redis.queue' => $name,
            'logging.channels.single.path' => "{$folder}/logs/laravel.log",
        ]);
        ob_start(fn ($text) => file_put_contents("{$folder}/output", $text, FILE_APPEND) ? '' : '');
        $status = $action === 'queue'
            ? run_dispatch_script(__DIR__."/dispatch/{$name}.php")
            : Artisan::call('queue:work redis --stop-when-empty --tries=1 --sleep=0');
        file_put_contents("{$folder}/classes", implode("\n", get_declared_classes()));
        exit($status);
    }

    pcntl_wait($status);
    file_put_contents("{$folder}/status", pcntl_wifexited($status) ? pcntl_wexitstatus($status) : -1);

    // Compiling the framework is most of a fork's work, so later forks inherit it.
    foreach (is_file("{$folder}/classes") ? file("{$folder}/classes", FILE_IGNORE_NEW_LINES) : [] as $class) {
        str_starts_with($class, 'App\\') || str_contains($class, '@') || class_exists($class);
    }
}
