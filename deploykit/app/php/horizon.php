<?php

// Horizon's own records, and its command queue, which reaches its processes whoever owns them.

namespace Deploykit\Probe;

const HORIZON = 'Laravel\Horizon\\';

/** The file of Horizon's Balance command, within the release. Null if the app has no Horizon. */
function horizon_balance_file(): ?string
{
    if (! app()->bound(HORIZON.'Contracts\HorizonCommandQueue')) {
        return null;
    }
    $file = (new \ReflectionClass(HORIZON.'SupervisorCommands\Balance'))->getFileName();

    // A vendor folder that is a link leads outside the release.
    return preg_replace('~^'.preg_quote(realpath(base_path()).'/', '~').'~', '', $file);
}

/** The supervisors of each environment, in the order of the config. Null if the app has no Horizon. */
function horizon_settings(): ?array
{
    if (horizon_balance_file() === null) {
        return null;
    }
    $describe = fn ($options) => ['connection' => (string) $options->connection, 'queues' => (string) $options->queue, 'processes' => (int) $options->maxProcesses];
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

/** The masters and supervisors that run on this host. A record outlives its process. */
function horizon_records(): array
{
    if (horizon_balance_file() === null) {
        return [];
    }
    $runs = fn ($record, $word) => strpos((string) @file_get_contents("/proc/$record->pid/cmdline"), "\0$word\0") !== false;
    $describe = fn ($record) => ['name' => $record->name, 'pid' => (int) $record->pid, 'paused' => $record->status === 'paused'];
    $here = '~^'.preg_quote((HORIZON.'MasterSupervisor')::basename(), '~').'-\w{4}$~';

    return with_redis('horizon', function () use ($runs, $describe, $here) {
        $found = [];
        foreach (app(HORIZON.'Contracts\MasterSupervisorRepository')->all() as $master) {
            if (preg_match($here, $master->name) && $runs($master, 'horizon')) {
                $found[] = $describe($master) + ['role' => '', 'inbox' => "master:$master->name", 'plan' => horizon_plan($master)];
            }
        }
        foreach (app(HORIZON.'Contracts\SupervisorRepository')->all() as $supervisor) {
            if ($runs($supervisor, $supervisor->name)) {
                $found[] = $describe($supervisor) + ['role' => substr(strrchr($supervisor->name, ':'), 1), 'inbox' => $supervisor->name];
            }
        }

        return $found;
    });
}

/** The supervisors that this release gives a master. */
function horizon_plan(object $master): array
{
    $environment = $master->environment ?? config('horizon.env') ?? config('app.env');
    $plans = collect((HORIZON.'ProvisioningPlan')::get($master->name)->parsed);
    $plan = $plans->first(fn ($_, $name) => \Illuminate\Support\Str::is($name, $environment));

    return collect($plan)->where('maxProcesses', '>', 0)->map(fn ($options) => substr(strrchr($options->name, ':'), 1))->values()->all();
}

function horizon_tell(array $arguments): void
{
    $command = HORIZON.'SupervisorCommands\\'.$arguments['command'];
    app(HORIZON.'Contracts\HorizonCommandQueue')->push($arguments['inbox'], $command, $arguments['options'] ?? []);
    app('redis')->connection('horizon')->expire("commands:{$arguments['inbox']}", 600); // it may have just ended
}

function horizon_tell_supervisors(array $arguments): void
{
    foreach (horizon_records() as $record) {
        $record['role'] === '' || horizon_tell($arguments + $record);
    }
}

function horizon_unread(): int
{
    $unread = fn ($record) => app('redis')->connection('horizon')->llen("commands:{$record['inbox']}");

    return array_sum(array_map($unread, horizon_records()));
}
