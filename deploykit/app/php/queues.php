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

/** The keys that match a pattern in any database of a connection's servers (or the cache's), whatever their prefix. */
function find_keys(array $arguments): array
{
    $name = ($arguments['connection'] ? queue_connection($arguments['connection']) : cache_connection()) ?? 'default';
    [$server, $found] = [redis_server($name), []];
    foreach (redis_nodes(app('redis')->resolve($name)) as $node) {
        foreach ($server['cluster'] ? [0] : databases($node) as $database) {
            // A database that this user cannot select is one that its workers cannot use.
            if ($server['cluster'] || unless_denied(fn () => $node('SELECT', $database), $database == $server['database'])) {
                foreach (scan($node, $arguments['pattern']) as $key) {
                    $found[] = ['database' => (int) $database, 'key' => $key, 'known_job' => holds_known_job($node, $key)];
                }
            }
        }
        // The connection may be a persistent one.
        $server['cluster'] || unless_denied(fn () => $node('SELECT', $server['database']), null);
    }

    return $found;
}

function databases(\Closure $node): array
{
    $info = unless_denied(fn () => $node('INFO', 'keyspace'), null);
    preg_match_all('/^db(\d+):/m', $info ?? '', $listed);

    return $info === null ? range(0, 15) : $listed[1];
}

function holds_known_job(\Closure $node, string $key): bool
{
    $first = "local t = redis.call('type', KEYS[1]).ok"
        ." return t == 'list' and redis.call('lindex', KEYS[1], 0) or t == 'zset' and redis.call('zrange', KEYS[1], 0, 0)[1] or ''";
    $job = json_decode(unless_denied(fn () => $node('EVAL', $first, 1, $key), ''), true);
    // Every app has the framework's wrappers for mail and the like; the display name is what they wrap.
    $names = array_filter([$job['data']['commandName'] ?? null, $job['displayName'] ?? null], 'is_string');

    return (bool) array_filter(preg_grep('/^Illuminate\\\\/', $names, PREG_GREP_INVERT), 'class_exists');
}

function unless_denied(\Closure $command, $otherwise)
{
    return unless_error('/NOPERM|unknown command|out of range|not allowed/', $otherwise, $command);
}
