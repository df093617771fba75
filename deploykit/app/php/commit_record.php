<?php

// The commit record: a key in Redis, or a row of the jobs table. The row has a queue of its own, which
// no worker, `queue:monitor` or `queue:clear` names, and is never due. The last host to leave deletes it.

namespace Deploykit\Probe;

const RECORD_QUEUE = 'deploykit:commit:';

/** Like `advance_key`, in whichever store the connection has. */
function commit_record(array $arguments): string
{
    if (! keeps_rows($arguments['connection'])) {
        return advance_key($arguments);
    }
    $advance = fn () => unless_error(NO_TABLE, 'missing', fn () => advance_row($arguments));

    return empty($arguments['outwait_locks']) ? $advance() : unless_error(LOCKED, 'locked', $advance);
}

function keeps_rows(string $connection): bool
{
    return config('queue.connections')[$connection]['driver'] === 'database';
}

/**
 * Moves the commit record from the state `from` to `to`, and returns the state that it is in.
 * A record that names a host is that host's to change, until the time that it names.
 */
function advance_key(array $arguments): string
{
    $script = <<<'LUA'
        local clock = redis.call('time')
        local now, host, to = clock[1] + clock[2] / 1e6, ARGV[1], ARGV[3]
        local record = cjson.decode(redis.call('get', KEYS[1]) or '{"state": "missing"}')
        local claimed = record.host and record.host ~= host and record.expires > now
        if claimed or not string.find(ARGV[2], record.state, 1, true) then return record.state end
        record = {format = 1, state = to}
        if ARGV[4] ~= '' then record.host, record.expires = host, now + ARGV[4] end
        redis.call('del', KEYS[1]) -- a full server lets a script go on once it has begun to write
        redis.call('set', KEYS[1], cjson.encode(record), 'ex', 30 * 86400)
        return to
        LUA;
    $values = [$arguments['host'], implode(' ', $arguments['from']), $arguments['to'], $arguments['claim'] ?? ''];

    return lua(queue_connection($arguments['connection']), $script, ["deploykit:commit:{$arguments['id']}"], $values);
}

function advance_row(array $arguments): string
{
    ['connection' => $connection, 'from' => $from, 'to' => $to, 'host' => $host] = $arguments;
    $queue = RECORD_QUEUE.$arguments['id'];
    $row = on_jobs($connection, false, 2, fn ($table) => $table()->where('queue', $queue)->first());
    $state = record_in($row)['state'];
    if (! in_array($state, $from, true)) {
        return $state;
    }
    $claim = fn (int $beat) => isset($arguments['claim']) ? ['host' => $host, 'seconds' => $arguments['claim'], 'beat' => $beat] : [];
    if (! $row) {
        $payload = record_payload(['state' => $to, 'hosts' => $arguments['hosts']] + $claim(1), $queue);
        $never = 2 ** 31 - 1;
        $new = ['queue' => $queue, 'payload' => $payload, 'attempts' => 0, 'available_at' => $never, 'created_at' => time()];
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

/** Says that a host needs the record no more, nor, after a commit, any that it left behind. */
function leave_record(array $arguments): void
{
    ['connection' => $connection, 'host' => $host] = $arguments;
    if (! keeps_rows($connection)) {
        return;
    }
    $all = fn ($table) => $table()->where('queue', 'like', RECORD_QUEUE.'%')->get()->keyBy('queue');
    $rows = on_jobs($connection, false, 2, $all);
    $ours = $rows[RECORD_QUEUE.$arguments['id']] ?? null;
    $without = fn (array $hosts) => fn (array $record) => ['hosts' => array_values(array_diff($record['hosts'], $hosts))] + $record;
    foreach (record_in($ours)['state'] === 'commit' ? $rows : [] as $row) {
        $hosts = record_in($row)['hosts'];
        if ($row->id < $ours->id && (in_array($host, $hosts, true) || $row->created_at < time() - 86400)) {
            change_record($connection, $row, $without($hosts));
        }
    }
    $ours && change_record($connection, $ours, $without($arguments['hosts'] ?: [$host]));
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
