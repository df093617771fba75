<?php

// The log of the statements that a migration ran.

namespace Deploykit\Agent;

/** Null if it cannot be read. */
function statement_log(object $step): ?string
{
    $text = @file_get_contents($step->path);

    return $text === false ? null : $text;
}

/** "additions" if the log is sound and all that took effect matches `harmless`, or else "other". */
function only_additions(object $step): string
{
    try {
        $log = [];
        foreach (explode("\n", rtrim((string) statement_log($step))) as $line) {
            $record = json_decode($line, false, 16, JSON_THROW_ON_ERROR);
            $log[$record->is][] = $record;
        }
        $fits = fn (string $sql) => array_filter($step->harmless, fn ($pattern) => preg_match($pattern, $sql));
        $others = array_filter(statements_in_effect($log, $step), fn ($sql) => ! $fits($sql));

        return log_is_sound($log, $step) && ! $others ? 'additions' : 'other';
    } catch (\Throwable $e) {
        return 'other';
    }
}

function log_is_sound(array $log, object $step): bool
{
    foreach ($log['changed'] ?? [] as $changed) {
        if ($changed->lost || array_filter($changed->gained, fn ($part) => $part[$step->required])) {
            return false;
        }
    }

    return array_column($log['header'], 'format') === [$step->format]
        && ! array_diff(array_keys($log), $step->records)
        && ($log['attached'][0]->synced || isset($log['end']));
}

function statements_in_effect(array $log, object $step): array
{
    $was = [];
    foreach ($log['outcome'] ?? [] as $outcome) {
        foreach ($outcome->ids as $id) {
            $was[$id][$outcome->was] = true;
        }
    }
    $drivers = array_column($log['connection'] ?? [], 'driver', 'id');
    $byHand = preg_grep($step->control, array_merge([], ...array_column($log['statement'] ?? [], 'sql')));
    $found = [];
    foreach ($log['statement'] ?? [] as $it) {
        $undone = in_array($drivers[$it->connection], $step->undoing, true) && ! $byHand
            && (isset($was[$it->id]['rolled back']) || $it->tentative && ! isset($was[$it->id]['committed']));
        $failed = isset($was[$it->id]['failed']) && count($it->sql) === 1;
        $undone || $failed || array_push($found, ...$it->sql);
    }

    return $found;
}
