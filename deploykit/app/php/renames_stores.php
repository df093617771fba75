<?php

// Walking the places that hold names, a page at a time. Each replacement compares first, in the
// same script or transaction, so it is safe beside producers, workers and other hosts.

namespace Deploykit\Probe;

use Illuminate\Cache\DatabaseStore;
use Illuminate\Cache\RedisStore;

/** Without the connection's prefix, which Laravel's client puts back. */
function keys_starting(?string $redis, string $start): array
{
    $prefix = redis_server($redis ?? 'default')['prefix'];
    $pattern = addcslashes($prefix.$start, '\\*?[]').'*';
    $found = with_redis($redis, fn ($connection) => array_map(fn ($node) => scan($node, $pattern), redis_nodes($connection)));

    return array_map(fn ($key) => substr($key, strlen($prefix)), array_merge(...$found));
}

/** Those of one type, but for the lists that only wake workers. */
function queue_keys_of_type(?string $redis, string $type): array
{
    $script = "local t = redis.call('type', KEYS[1]).ok return t == 'list' and redis.call('lindex', KEYS[1], 0) == '1' and 'notify' or t";

    return array_filter(keys_starting($redis, 'queues:'), fn ($key) => lua($redis, $script, [$key]) === $type);
}

/** A worker deletes its job by the bytes that it reserved. If they had changed, it would run again. */
function jobs_in_sets(?string $redis, array $sieve, bool $noneRuns): \Generator
{
    $swap = <<<'LUA'
        for n = 1, #ARGV, 2 do
          local score = redis.call('zscore', KEYS[1], ARGV[n])
          if score then
            redis.call('zadd', KEYS[1], score, ARGV[n + 1])
            redis.call('zrem', KEYS[1], ARGV[n])
          end
        end
        return 0
        LUA;
    foreach (queue_keys_of_type($redis, 'zset') as $key) {
        $mayRun = ! $noneRuns && substr($key, -9) === ':reserved';
        foreach (set_pages($redis, $key, $sieve) as $page) {
            [$idle, $held] = [[], []];
            foreach ($page as [$score, $job]) {
                $mayRun && $score > time() ? $held[] = $job : $idle[] = $job;
            }
            yield ['job', $idle, fn (array $new) => array_map(fn ($some) => lua($redis, $swap, [$key], in_turns($idle, $some)), per_script($new))];
            yield ['job', $held, null];
        }
    }
}

function new_jobs_in_lists(?string $redis, array $sieve, object $met): \Generator
{
    foreach (queue_keys_of_type($redis, 'list') as $key) {
        $next = bookmark($redis, $key);
        foreach (list_pages($redis, $key, $sieve, $met->bookmarks["$redis $key"] ?? []) as $jobs) {
            yield ['job', $jobs, true];
        }
        $met->bookmarks["$redis $key"] = $next;
    }
}

/** Fails now if this Redis user may not replace a job. Gives whether batches can be looked for. */
function try_replacing(array $arguments): bool
{
    $script = "redis.call('rpush', KEYS[1], 1) redis.call('pexpire', KEYS[1], 1000) redis.call('lset', KEYS[1], 0, 1) return redis.call('del', KEYS[1])";
    foreach ($arguments['connections'] as $name) {
        keeps_rows($name) || lua(queue_connection($name), $script, ['deploykit:trial']);
    }

    return unless_error('//', false, fn () => is_bool(batches_in_table(EVERY_JOB)->valid()));
}

/** A worker deletes its row by id, so a reserved one may change too. */
function jobs_in_table(string $connection, array $sieve, object $met, bool $reading): \Generator
{
    $config = config('queue.connections')[$connection];
    $db = app('db')->connection($config['connection'] ?? null);
    $jobs = fn () => $db->table($config['table'])->useWritePdo()->where('queue', 'not like', OWN_QUEUES.'%');
    $known = $met->rows[$connection] ??= (object) ['wasKept' => [], 'witnesses' => []];
    $ids = yield from $reading ? unread_ids($jobs, $known) : ids_that_may_change($jobs, $known);
    foreach (column_in_pages($jobs, 'payload', $ids) as [$payloads, $replace]) {
        $kept = array_filter($payloads, fn ($job) => is_kept($job, $sieve));
        foreach ($reading ? array_keys($payloads) : [] as $id) {
            $known->wasKept[$id] = isset($kept[$id]);
        }
        yield ['job', $kept, $replace];
    }
}

function read_table($db, \Closure $read): array
{
    return unless_error(NO_TABLE, [], fn () => in_transaction($db, false, 5, $read));
}

function batches_in_table(array $sieve, ?array $ids = null): \Generator
{
    if (config('queue.batching.driver', 'database') !== 'database') {
        return;
    }
    $db = app('db')->connection(config('queue.batching.database'));
    $batches = fn () => $db->table(config('queue.batching.table', 'job_batches'))->useWritePdo()
        ->where(fn ($open) => $open->whereNull('finished_at')->orWhere('pending_jobs', '>', 0));
    [$decode, $encode] = $db->getDriverName() === 'pgsql' ? ['base64_decode', 'base64_encode'] : ['strval', 'strval'];
    foreach (column_in_pages($batches, 'options', $ids ?? (yield from all_ids($batches))) as [$options, $replace]) {
        $kept = array_filter(array_map($decode, $options), fn ($it) => is_kept($it, $sieve));
        yield ['batch', $kept, fn (array $new) => $replace(array_map($encode, $new))];
    }
}

/** Pages of those rows that are still there, as [bytes by id, a function that takes new bytes by id]. */
function column_in_pages(\Closure $rows, string $column, array $ids): \Generator
{
    [$db, $ids] = [$rows()->getConnection(), array_values($ids)];
    $replace = fn (array $old, array $new) => in_transaction($db, true, 5, function () use ($rows, $column, $old, $new) {
        set_each($rows(), $column, array_intersect_key($new, lock_unchanged($rows(), $column, array_intersect_key($old, $new))));
    });
    for ([$at, $size] = [0, 4]; $some = array_slice($ids, $at, $size); [$at, $size] = [$at + $size, next_portion($old)]) {
        $old = array_map('strval', read_table($db, fn () => $rows()->whereIn('id', $some)->pluck($column, 'id')->all()));
        yield [$old, fn (array $new) => $replace($old, $new)];
    }
}

/** The items are the keys with these beginnings. Where two fall on one, the later to end stays. */
function locks_in_cache(string $name, array $starts): \Generator
{
    $store = cache()->store($name)->getStore();
    if ($store instanceof RedisStore) {
        $places = (fn () => array_unique([$this->connection, $this->lockConnection ?? $this->connection]))->call($store);
        [$list, $move] = [__NAMESPACE__.'\keys_starting', __NAMESPACE__.'\move_redis_key'];
    } elseif ($store instanceof DatabaseStore) {
        $places = (fn () => [[$this->connection, $this->table], [$this->lockConnection ?? $this->connection, $this->lockTable]])->call($store);
        [$list, $move] = [__NAMESPACE__.'\rows_starting', __NAMESPACE__.'\move_cache_row'];
    }
    foreach ($places ?? [] as $place) {
        $prefix = $store->getPrefix();
        $keys = array_merge(...array_map(fn ($start) => $list($place, $prefix.$start), $starts));
        foreach (array_chunk(array_map(fn ($key) => substr($key, strlen($prefix)), $keys), 100) as $old) {
            yield ['lock', $old, fn (array $new) => array_map(fn ($n) => $move($place, $prefix.$old[$n], $prefix.$new[$n]), array_keys($new))];
        }
    }
}

/** In two scripts, because on a cluster the keys are on different nodes. */
function move_redis_key(?string $redis, string $old, string $new): void
{
    $take = "local found = {redis.call('pttl', KEYS[1]), redis.call('get', KEYS[1]) or ''} redis.call('del', KEYS[1]) return found";
    $put = <<<'LUA'
        local left, other = tonumber(ARGV[1]), redis.call('pttl', KEYS[1])
        if other == -2 or other >= 0 and (left == -1 or left > other) then
          redis.call('set', KEYS[1], ARGV[2])
          if left >= 0 then redis.call('pexpire', KEYS[1], ARGV[1]) end
        end
        return 0
        LUA;
    $found = lua($redis, $take, [$old]);
    $found[0] === -2 || lua($redis, $put, [$new], $found);
}

function rows_starting(array $place, string $start): array
{
    [$db, $table] = $place;
    $like = fn () => $db->table($table)->useWritePdo()->where('key', 'like', preg_replace('/[%\\\\]/', '_', $start).'%');
    $keys = read_table($db, fn () => $like()->pluck('key')->all());

    return array_values(array_filter($keys, fn ($key) => strpos($key, $start) === 0));
}

function move_cache_row(array $place, string $old, string $new): void
{
    [$db, $table] = $place;
    in_transaction($db, true, 5, function () use ($db, $table, $old, $new) {
        $row = fn (string $key) => $db->table($table)->useWritePdo()->where('key', $key);
        if ($found = $row($old)->lockForUpdate()->first()) {
            $row($old)->delete();
            $row($new)->where('expiration', '<', $found->expiration)->delete();
            $row($new)->insertOrIgnore(['key' => $new] + (array) $found);
        }
    });
}
