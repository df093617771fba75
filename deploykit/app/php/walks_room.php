<?php

// Whether Redis can hold a second copy of a list. If the kernel killed it instead, jobs would be lost.

namespace Deploykit\Probe;

/** Only if it is certain: under `maxmemory`, or else on this machine, where its limits can be read. */
function has_room_for_a_copy(?string $redis, string $key): bool
{
    $info = lua($redis, "return redis.call('info', 'memory') .. redis.call('info', 'server')", [$key]);
    preg_match_all('/^(\w+):\s*(\d+)/m', $info.kernel_file('/proc/meminfo'), $found);
    $it = array_map('intval', array_combine($found[1], $found[2]));
    if ($it['maxmemory']) {
        return 2.5 * $it['used_memory'] < $it['maxmemory'];
    }
    $process = "/proc/{$it['process_id']}"; // from another container, that is some other process
    $isHere = preg_match('~^(/|127\.|localhost$|\[?::1\]?$)~', redis_server($redis ?? 'default')['host'])
        && $it['total_system_memory'] >> 10 === $it['MemTotal']
        && preg_match('/redis|valkey|keydb/', kernel_file("$process/cmdline"));

    return $isHere && 3 * $it['used_memory'] < min($it['MemAvailable'] << 10, room_in_cgroups(kernel_file("$process/cgroup")));
}

/** The bytes left under the tightest limit of a container or a systemd unit. Cached files do not count. */
function room_in_cgroups(string $memberships, string $mount = '/sys/fs/cgroup'): int
{
    $room = PHP_INT_MAX;
    preg_match_all('~^\d+:(memory|):(/.*)~m', $memberships, $groups, PREG_SET_ORDER);
    foreach ($groups as [, $isVersion1, $path]) {
        for ($steps = explode('/', $path); $steps; array_pop($steps)) {
            $folder = "$mount/$isVersion1".implode('/', $steps);
            $limit = trim(kernel_file($isVersion1 ? "$folder/memory.limit_in_bytes" : "$folder/memory.max"));
            preg_match('/^(?:anon|total_rss) (\d+)/m', kernel_file("$folder/memory.stat"), $used);
            $room = is_numeric($limit) ? min($room, (int) $limit - (int) ($used[1] ?? 0)) : $room;
        }
    }

    return $room;
}

function kernel_file(string $path): string
{
    return (string) @file_get_contents($path);
}
