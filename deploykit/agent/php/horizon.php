<?php

// Replacing Horizon, while its workers wait in the gate and so cannot be harmed by its signals.

namespace Deploykit\Agent;

/** Gives the pids of the old Horizon that did not end, and the pauses that were not set again. */
function replace_horizon(object $step): \Generator
{
    $records = yield from horizon_records($step->old);
    $known = array_merge($step->pids, array_column($records, 'pid'));
    $ours = fn ($it) => $it && (array_intersect([$it['pid'], $it['ppid']], $known) || dirname((string) $it['folder']) === $step->releases);
    $old = array_column(array_filter(array_map(__NAMESPACE__.'\describe', matching($step->pattern)), $ours), 'pid');
    $paused = array_unique(array_column(array_filter($records, fn ($record) => $record->paused), 'role'));
    $paused = in_array('', $paused, true) ? [''] : $paused; // a master's pause covers its supervisors

    $left = fn () => array_values(array_filter($old, fn ($pid) => matches($pid, $step->pattern)));
    for ([$told, $until] = [[], now() + $step->seconds]; $left() && now() < $until; yield from pause(0.05)) {
        // Each signal also ends one of the whole seconds that Horizon sleeps while it shuts down.
        array_map(fn ($pid) => send_signal($pid, 15), $left());
        foreach (yield from horizon_records($step->old) as $record) {
            if (in_array($record->pid, array_diff($old, $told)) && (yield from tell_horizon($step->old, $record, 'Terminate'))) {
                $told[] = $record->pid;
            }
        }
    }

    for ([$told, $until] = [[], now() + 2 * $step->seconds]; $paused && ! $left() && now() < $until; yield from pause(0.05)) {
        foreach (yield from horizon_records($step->new) as $record) {
            if ($record->paused) {
                $paused = array_diff($paused, [$record->role]);
            } elseif (in_array($record->role, $paused, true) && ! in_array($record->pid, $told)) {
                (yield from tell_horizon($step->new, $record, 'Pause')) && $told[] = $record->pid;
            }
            $paused = isset($record->plan) ? array_intersect($paused, ['', ...$record->plan]) : $paused;
        }
    }

    return ['stuck' => $left(), 'unpaused' => array_values($paused)];
}

function horizon_records(string $probe): \Generator
{
    try {
        return yield from Probe::$named[$probe]->ask('horizon_records', new \stdClass, 10);
    } catch (Failure $e) {
        return [];
    }
}

function tell_horizon(string $probe, object $record, string $command): \Generator
{
    try {
        yield from Probe::$named[$probe]->ask('horizon_tell', (object) ['inbox' => $record->inbox, 'command' => $command], 10);

        return true;
    } catch (Failure $e) {
        return false;
    }
}
