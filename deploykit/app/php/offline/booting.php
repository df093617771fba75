<?php

// Booting an app that has no settings and no services, as far as it will go.

namespace Deploykit\Probe;

use Illuminate\Contracts\Console\Kernel;
use Illuminate\Foundation\Application;
use Illuminate\Foundation\Bootstrap\LoadConfiguration;
use Illuminate\Support\ServiceProvider;

/** A container or a CI job may have the real settings in its variables. */
function forget_environment(): void
{
    foreach (array_diff_key(getenv(), array_flip(['PATH', 'HOME', 'TMPDIR'])) as $name => $value) {
        putenv((string) $name);
        unset($_ENV[$name], $_SERVER[$name]);
    }
    $key = 'base64:'.base64_encode(str_repeat('0', 32));
    foreach (['APP_ENV' => 'production', 'APP_KEY' => $key, 'AWS_EC2_METADATA_DISABLED' => 'true'] as $name => $value) {
        putenv("$name=$value");
        $_ENV[$name] = $_SERVER[$name] = $value;
    }
}

function boot_offline(Application $app): void
{
    replace_services($app);
    $app->afterBootstrapping(LoadConfiguration::class, function () use ($app): void {
        replace_drivers($app);
        leave_out_missing_providers($app);
    });
    $app->booting(function () use ($app): void {
        foreach ($app->getProviders(ServiceProvider::class) as $provider) {
            outlive_provider($app, $provider);
        }
    });
    try {
        $app->make(Kernel::class)->bootstrap();
    } catch (\Throwable $e) {
        if (! $app->isBooted()) {
            throw $e;
        }
        note_failure('routes/console.php or a booted() callback', $e);
    }
}

/** Such as that of a package which has since been removed. */
function leave_out_missing_providers(Application $app): void
{
    $listed = $app['config']['app.providers'] ?? [];
    foreach (array_filter($listed, fn ($name) => is_string($name) && ! class_exists($name)) as $at => $name) {
        provider_failures()[] = [$name, 'its class is missing'];
        unset($listed[$at]);
        $app['config']['app.providers'] = array_values($listed);
    }
}

/** One that needs a row or a secret stops there, and the others go on. */
function outlive_provider(Application $app, ServiceProvider $provider): void
{
    $app->bindMethod(get_class($provider).'@boot', function (ServiceProvider $provider) use ($app): void {
        try {
            $app->call(\Closure::fromCallable([$provider, 'boot']));
        } catch (\Throwable $e) {
            note_failure(get_class($provider), $e);
        }
    });
}

function note_failure(string $who, \Throwable $e): void
{
    $why = explain(get_class($e).': '.$e->getMessage(), $e->getFile(), $e->getLine());
    provider_failures()[] = [$who, for_people($why)];
}

function provider_failures(): \ArrayObject
{
    static $failures;

    return $failures ??= new \ArrayObject;
}
