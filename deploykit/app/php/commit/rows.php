<?php

// The commit record as a row of the jobs table. The row has a queue of its own, which no worker,
// `queue:monitor` or `queue:clear` names, and is never due. The last host to leave deletes it.

namespace Deploykit\Probe;

const RECORD_QUEUE = 'deploykit:commit:';

function advance_row(
    string $connection,
    string $id,
    string $host,
    array $from,
    string $to,
    array $hosts,
    ?float $seconds
): string {
    $queue = RECORD_QUEUE.$id;
    $row = on_jobs($connection, false, 2, fn ($table) => $table()->where('queue', $queue)->first());
    $state = record_in($row)['state'];
    if (! in_array($state, $from, true)) {
        return $state;
    }
    $claim = fn (int $beat) => $seconds === null ? [] : ['host' => $host, 'seconds' => $seconds, 'beat' => $beat];
    if (! $row) {
        $new = [
            'queue' => $queue,
            'payload' => record_payload(['state' => $to, 'hosts' => $hosts] + $claim(1), $queue),
            'attempts' => 0,
            'available_at' => 2 ** 31 - 1, // never
            'created_at' => time(),
        ];
        on_jobs($connection, true, 8, fn ($table) => $table()->insert($new));

        return $to;
    }

    return change_record($connection, $row, function (array $record) use ($from, $to, $host, $claim) {
        $claimed = ($record['host'] ?? $host) !== $host && ! claim_has_lapsed($record);
        if ($claimed || ! in_array($record['state'], $from, true)) {
            return $record;
        }

        return ['state' => $to, 'hosts' => $record['hosts']] + $claim(($record['beat'] ?? 0) + 1);
    });
}

/**
 * A migration that locks the table also stops the renewal of its own claim. So a claim does not
 * end at a time on the clock, but when we have seen it go unrenewed while it could be written.
 */
function claim_has_lapsed(array $record): bool
{
    static $seen, $last, $waited;
    $gap = hrtime(true) / 1e9 - $last;
    $waited = $record === $seen ? $waited + ($gap < 0.4 ? $gap : 0) : 0;
    [$seen, $last] = [$record, $last + $gap];

    return $waited > $record['seconds'];
}

/** Takes `$leaving` off the record. After a commit, it also deletes older ones that `$host` left behind. */
function leave_row(string $connection, string $id, string $host, array $leaving): void
{
    $all = fn ($table) => $table()->where('queue', 'like', RECORD_QUEUE.'%')->get()->keyBy('queue');
    $rows = on_jobs($connection, false, 2, $all);
    $ours = $rows[RECORD_QUEUE.$id] ?? null;
    if (! $ours) {
        return;
    }
    foreach (record_in($ours)['state'] === 'commit' ? $rows : [] as $row) {
        $hosts = record_in($row)['hosts'];
        if ($row->id < $ours->id && (in_array($host, $hosts, true) || $row->created_at < time() - 86400)) {
            take_off_record($connection, $row, $hosts);
        }
    }
    take_off_record($connection, $ours, $leaving);
}

function take_off_record(string $connection, object $row, array $hosts): void
{
    $without = fn (array $record) => ['hosts' => array_values(array_diff($record['hosts'], $hosts))] + $record;
    change_record($connection, $row, $without);
}

/** Locks the one row by its id, so that neither a worker nor a producer waits. Gives the state. */
function change_record(string $connection, object $row, \Closure $change): string
{
    return on_jobs($connection, true, 2, function ($table) use ($row, $change) {
        $one = fn () => $table()->where('id', $row->id);
        $locked = $one()->lockForUpdate()->first();
        if (! $locked || $locked->queue !== $row->queue) {
            return 'missing';
        }
        $record = $change($before = record_in($locked));
        if (! $record['hosts']) {
            $one()->delete();
        } elseif ($record !== $before) {
            $one()->update(['payload' => record_payload($record, $row->queue)]);
        }

        return $record['state'];
    });
}

function record_in(?object $row): array
{
    return json_decode($row->payload ?? '', true)['deploykit'] ?? ['state' => 'missing', 'hosts' => []];
}

/** With a job's keys, for the sake of app code that goes through the whole table. */
function record_payload(array $record, string $queue): string
{
    return json_encode([
        'uuid' => $queue,
        'displayName' => 'deploykit commit record',
        'job' => null,
        'data' => ['commandName' => '', 'command' => 'N;'],
        'deploykit' => ['format' => 1] + $record,
    ]);
}
