<?php

// Which of the app's key prefixes would change with a variable.

namespace Deploykit\Probe;

use Illuminate\Container\Container;
use Illuminate\Foundation\Bootstrap\LoadConfiguration;
use Illuminate\Foundation\Bootstrap\LoadEnvironmentVariables;

/** The prefixes that .env and config/ give with these variables. No provider is booted for it. */
function prefixes_with(array $overrides): array
{
    [$running, $server, $env] = [app(), $_SERVER, $_ENV];
    $overrides += ['APP_CONFIG_CACHE' => '/dev/null/none'];
    $override = function () use ($overrides) {
        [$_SERVER, $_ENV] = [$overrides + $_SERVER, $overrides + $_ENV];
    };
    try {
        $override();
        $app = require $running->bootstrapPath('app.php');
        (new LoadEnvironmentVariables)->bootstrap($app);
        $override(); // .env may overwrite what it has set before
        (new LoadConfiguration)->bootstrap($app);

        return key_prefixes();
    } finally {
        [$_SERVER, $_ENV] = [$server, $env];
        Container::setInstance($running);
    }
}

function key_prefixes(): array
{
    $prefixes = ['cache' => unless_odd(fn () => describe_cache()['prefix'])];
    foreach (array_filter((array) config('queue.connections'), 'is_array') as $name => $config) {
        if (($config['driver'] ?? null) === 'redis') {
            $prefixes["queue:$name"] = unless_odd(fn () => redis_server_of($config, "$name")['prefix']);
        }
    }

    return $prefixes;
}
