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
    $environment = fn () => (string) (text_setting('horizon.env') ?? text_setting('app.env'));

    return read_each(['environment' => $environment, 'plans' => fn () => horizon_plans()])
        + ['environment' => '', 'plans' => []];
}

function horizon_plans(): array
{
    try {
        $parsed = (HORIZON.'ProvisioningPlan')::get('')->parsed;
    } catch (\Throwable $e) { // a master fails in the same way, whichever environment is to blame
        throw new OddSetting(horizon_culprit().' is not in a form that Horizon takes');
    }
    $plans = [];
    foreach ($parsed as $pattern => $supervisors) {
        $describe = fn ($options, $name) => horizon_supervisor($options, "$pattern", "$name");
        $plans[] = ["$pattern", collect($supervisors)->map($describe)->values()->all()];
    }

    return $plans;
}

function horizon_supervisor(object $options, string $environment, string $name): array
{
    $at = fn ($key) => horizon_setting($environment, $name, $key);

    return read_each([
        'processes' => fn () => (int) as_number($options->maxProcesses, $at('maxProcesses')),
        'connection' => fn () => (string) as_text($options->connection, $at('connection')),
        'queues' => fn () => (string) as_text($options->queue, $at('queue')),
        'balance' => fn () => (string) as_text($options->balance, $at('balance')),
    ]) + ['processes' => 1, 'connection' => '', 'queues' => ''];
}

/** Where a supervisor gets one of its options from. */
function horizon_setting(string $environment, string $name, string $key): string
{
    $own = isset(config('horizon.environments')[$environment][$name][$key]);

    return $own ? "horizon.environments.$environment.$name.$key" : "horizon.defaults.$name.$key";
}

/** The setting that Horizon cannot read, found by giving it one supervisor at a time. */
function horizon_culprit(): string
{
    $class = HORIZON.'ProvisioningPlan';
    $takes = fn ($options) => unless_error('//', null, fn () => new $class('', [[$options]]));
    $defaults = as_array(config('horizon.defaults'), 'horizon.defaults');
    foreach (as_array(config('horizon.environments'), 'horizon.environments') as $environment => $own) {
        $at = "horizon.environments.$environment";
        foreach (is_array($own) ? array_replace_recursive($defaults, $own) : [] as $name => $options) {
            if (! $takes($options)) {
                $isToBlame = fn ($key) => $takes(array_diff_key($options, [$key => 1]));
                $keys = is_array($options) ? array_filter(array_keys($options), $isToBlame) : [];

                return $keys ? horizon_setting("$environment", "$name", (string) current($keys)) : "$at.$name";
            }
        }
        if (! is_array($own)) {
            return $at;
        }
    }

    return 'horizon.environments';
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
