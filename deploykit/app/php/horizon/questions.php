<?php

// Horizon's own records, and its command queue, which reaches its processes whoever owns them.

namespace Deploykit\Probe;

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

/** Each mark is a class, and a pattern for its file without comments or spaces. Gives those that fail. */
function horizon_lacks(array $marks): array
{
    if (horizon_balance_file() === null) {
        return [];
    }
    $read = function (string $class): string {
        $file = (new \ReflectionClass($class))->getFileName();
        $original = dirname($file).'/.'.basename($file).'.original'; // while a stand-in has its place

        return preg_replace('/\s+/', '', php_strip_whitespace(is_file($original) ? $original : $file));
    };
    $classes = array_unique(array_column($marks, 0));
    $code = array_combine($classes, array_map(fn ($it) => unless_error('//', '', fn () => $read($it)), $classes));

    return array_values(array_filter($marks, fn ($mark) => ! preg_match("~$mark[1]~", $code[$mark[0]])));
}

/** The masters and supervisors that run on this host. A record outlives its process. */
function horizon_records(): array
{
    if (horizon_balance_file() === null) {
        return [];
    }
    $runs = fn ($record, $word) => strpos(kernel_file("/proc/$record->pid/cmdline"), "\0$word\0") !== false;
    $describe = fn ($record) => [
        'name' => $record->name,
        'pid' => (int) $record->pid,
        'paused' => $record->status === 'paused',
    ];
    $here = '~^'.preg_quote((HORIZON.'MasterSupervisor')::basename(), '~').'-\w{4}$~';

    return with_redis('horizon', function () use ($runs, $describe, $here) {
        $found = [];
        foreach (app(HORIZON.'Contracts\MasterSupervisorRepository')->all() as $master) {
            if (preg_match($here, $master->name) && $runs($master, 'horizon')) {
                $found[] = $describe($master)
                    + ['role' => '', 'inbox' => "master:$master->name", 'plan' => horizon_plan($master)];
            }
        }
        foreach (app(HORIZON.'Contracts\SupervisorRepository')->all() as $supervisor) {
            if ($runs($supervisor, $supervisor->name)) {
                $detached = app('redis')->connection('horizon')->smembers("deploykit:detached:$supervisor->name");
                $found[] = $describe($supervisor) + [
                    'role' => horizon_role($supervisor->name),
                    'inbox' => $supervisor->name,
                    'detached' => array_map('intval', $detached),
                ];
            }
        }

        return $found;
    });
}

function horizon_tell(string $inbox, string $command, array $options = []): void
{
    $class = HORIZON.'SupervisorCommands\\'.$command;
    app(HORIZON.'Contracts\HorizonCommandQueue')->push($inbox, $class, $options);
    app('redis')->connection('horizon')->expire("commands:{$inbox}", 600); // it may have just ended
}

function horizon_tell_supervisors(string $command, array $options = []): void
{
    foreach (horizon_records() as $record) {
        if ($record['role'] !== '') {
            horizon_tell($record['inbox'], $command, $options);
        }
    }
}

function horizon_unread(): int
{
    $unread = fn ($record) => app('redis')->connection('horizon')->llen("commands:{$record['inbox']}");

    return array_sum(array_map($unread, horizon_records()));
}
