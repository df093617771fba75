<?php

// The supervisors that this release's config gives Horizon.

namespace Deploykit\Probe;

use Illuminate\Support\Str;

const HORIZON = 'Laravel\Horizon\\';

/** The supervisors of each environment, in the order of the config. Null if the app has no Horizon. */
function horizon_settings(): ?array
{
    if (horizon_balance_file() === null) {
        return null;
    }
    $describe = fn ($options) => [
        'connection' => (string) $options->connection,
        'queues' => (string) $options->queue,
        'processes' => (int) $options->maxProcesses,
    ];
    $plans = [];
    try {
        foreach ((HORIZON.'ProvisioningPlan')::get('')->parsed as $pattern => $supervisors) {
            $plans[] = ["$pattern", collect($supervisors)->map($describe)->values()->all()];
        }
    } catch (\Throwable $e) {
        $plans = []; // a master fails in the same way, and starts no worker
    }

    return ['environment' => (string) (config('horizon.env') ?? config('app.env')), 'plans' => $plans];
}

/** The supervisors that this release gives a master. */
function horizon_plan(object $master): array
{
    $environment = $master->environment ?? config('horizon.env') ?? config('app.env');
    $plans = collect((HORIZON.'ProvisioningPlan')::get($master->name)->parsed);
    $plan = $plans->first(fn ($_, $name) => Str::is($name, $environment));

    $running = collect($plan)->where('maxProcesses', '>', 0);

    return $running->map(fn ($options) => horizon_role($options->name))->values()->all();
}

/** A supervisor's name in the config, without its master's before it. */
function horizon_role(string $name): string
{
    return substr(strrchr($name, ':'), 1);
}
