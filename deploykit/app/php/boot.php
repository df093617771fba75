<?php

// Booting the app as artisan would, and saying why if PHP cannot go on.

namespace Deploykit\Probe;

use Illuminate\Contracts\Console\Kernel;

const FATAL_ERRORS = E_ERROR | E_PARSE | E_COMPILE_ERROR | E_CORE_ERROR | E_USER_ERROR;

/** Called before Laravel registers its handler, and ends PHP, so that our failures stay out of the app's log. */
function report_fatal_errors(): void
{
    register_shutdown_function(function (): void {
        $error = error_get_last();
        if ($error && $error['type'] & FATAL_ERRORS) {
            give_up(explain($error['message'], $error['file'], $error['line']));
        }
    });
}

function boot(): void
{
    try {
        $_SERVER['argv'] = $GLOBALS['argv'] = ['artisan'];
        $_SERVER['argc'] = $GLOBALS['argc'] = 1;
        define('LARAVEL_START', microtime(true));
        foreach (['bootstrap/app.php', 'vendor/autoload.php'] as $file) {
            if (! is_file($file)) {
                give_up("$file is missing");
            }
        }
        bootstrap_laravel();
    } catch (\Throwable $e) {
        give_up(explain(get_class($e).': '.$e->getMessage(), $e->getFile(), $e->getLine()));
    }
}

/** A function of its own, since the app's files share its variables. */
function bootstrap_laravel(): void
{
    define('DEPLOYKIT_OFFLINE', (bool) getenv('DEPLOYKIT_OFFLINE'));
    if (DEPLOYKIT_OFFLINE) {
        forget_environment();
    }
    require getcwd().'/vendor/autoload.php';
    $app = require getcwd().'/bootstrap/app.php';
    if ($dotenv = getenv('DEPLOYKIT_DOTENV')) { // a changed .env, which is not in place yet
        $app->useEnvironmentPath(dirname($dotenv))->loadEnvironmentFrom(basename($dotenv));
    }
    if (DEPLOYKIT_OFFLINE) {
        boot_offline($app);
    } else {
        $app->make(Kernel::class)->bootstrap();
    }
}

function give_up(string $why): void
{
    reply(['fatal' => $why]);
    exit(1);
}

function explain(string $message, string $file, int $line): string
{
    return str_replace(getcwd().'/', '', "$message ($file:$line)");
}
