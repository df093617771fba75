<?php

// Quick looks at Redis queues from the host, where a round trip to the deployer would be too slow.

namespace Deploykit\Probe;

function queue_key(string $connection, string $queue): string
{
    $key = fn ($queue) => method_exists($this, 'getQueueRedisKey') ? $this->getQueueRedisKey($queue) : $this->getQueue($queue);

    return $key->call(app('queue')->connection($connection), $queue);
}

function count_reserved(array $arguments): int
{
    $count = fn ($queue) => lua(queue_connection($arguments['connection']), "return redis.call('zcard', KEYS[1])", [
        queue_key($arguments['connection'], $queue).':reserved',
    ]);

    return array_sum(array_map($count, $arguments['queues']));
}

/** Frees workers that are blocked on a queue, then takes back the notices that none of them took. */
function unblock(array $arguments): void
{
    $redis = queue_connection($arguments['connection']);
    $key = queue_key($arguments['connection'], $arguments['queue']);
    lua($redis, "for _ = 1, ARGV[1] do redis.call('rpush', KEYS[1], 1) end return 0", ["$key:notify"], [$arguments['workers']]);
    $takeBack = <<<'LUA'
        local spare = redis.call('llen', KEYS[1]) - redis.call('llen', KEYS[2])
        for _ = 1, math.min(ARGV[1], spare) do redis.call('rpop', KEYS[1]) end
        return 0
        LUA;
    lua($redis, $takeBack, ["$key:notify", $key], [$arguments['workers']]);
}

function scan($redis, string $pattern): array
{
    [$cursor, $found] = ['0', []];
    do {
        [$cursor, $keys] = $redis->executeRaw(['SCAN', $cursor, 'MATCH', $pattern, 'COUNT', 5000]);
        array_push($found, ...$keys);
    } while ((string) $cursor !== '0');

    return array_unique($found);
}

/** The keys that match a pattern in any database of a connection's server, whatever their prefix. */
function find_keys(array $arguments): array
{
    $redis = app('redis')->resolve(queue_connection($arguments['connection']));
    preg_match_all('/^db(\d+):/m', $redis->executeRaw(['INFO', 'keyspace']), $databases);
    $found = [];
    foreach ($databases[1] as $database) {
        $redis->executeRaw(['SELECT', $database]);
        foreach (scan($redis, $arguments['pattern']) as $key) {
            $first = "local t = redis.call('type', KEYS[1]).ok"
                ." return t == 'list' and redis.call('lindex', KEYS[1], 0) or t == 'zset' and redis.call('zrange', KEYS[1], 0, 0)[1] or ''";
            $job = json_decode($redis->executeRaw(['EVAL', $first, 1, $key]), true);
            $class = $job['data']['commandName'] ?? null;
            $found[] = ['database' => (int) $database, 'key' => $key, 'known_job' => is_string($class) && class_exists($class)];
        }
    }
    // The connection may be a persistent one.
    $redis->executeRaw(['SELECT', redis_server(queue_connection($arguments['connection']) ?? 'default')['database']]);

    return $found;
}
