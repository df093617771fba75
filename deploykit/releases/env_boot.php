<?php

// Boots the live release on a .env that is not in place yet. Given a third path, it caches the config
// there, as `config:cache` would: that command cannot be told which file to read.

[, $live, $staged, $cache] = $argv;
$_SERVER['argv'] = $argv = ['artisan'];
$_SERVER['argc'] = $argc = 1;
define('LARAVEL_START', microtime(true));

try {
    require getcwd().'/vendor/autoload.php';
    $app = (fn () => require getcwd().'/bootstrap/app.php')();
    if (realpath($app->environmentFilePath()) !== realpath($live)) {
        throw new RuntimeException("The app reads {$app->environmentFilePath()}, which is not $live.");
    }
    $app->useEnvironmentPath(dirname($staged))->loadEnvironmentFrom(basename($staged));
    $app->make(Illuminate\Contracts\Console\Kernel::class)->bootstrap();
    if ($cache !== '') {
        file_put_contents($cache, '<?php return '.var_export($app['config']->all(), true).';'.PHP_EOL);
        require $cache;
    }
} catch (Throwable $e) {
    echo get_class($e), ": {$e->getMessage()} ({$e->getFile()}:{$e->getLine()})\n";
    exit(1);
}
