<?php

// Whether Redis can hold a second copy of a list. If the kernel killed it instead, jobs would be lost.

namespace Deploykit\Probe;

/**
 * Python says how many times its present size Redis must have room for. The host measures, at the
 * moment of the copy, since the deployer may be gone by then.
 */
function has_room_for_a_copy(?string $redis, string $key, array $copying): bool
{
    $info = lua($redis, 'walks/server_info.lua', [$key]);
    preg_match_all('/^(\w+):\s*(\d+)/m', $info.kernel_file('/proc/meminfo'), $found);
    $figures = array_map('intval', array_combine($found[1], $found[2]));
    if ($figures['maxmemory']) {
        return $copying['maxmemory_factor'] * $figures['used_memory'] < $figures['maxmemory'];
    }
    $free = memory_free_for_redis($redis, $figures);

    return $free !== null && $copying['free_memory_factor'] * $figures['used_memory'] < $free;
}

/** In bytes, given the figures of INFO and /proc/meminfo. Null unless Redis is certain to run on this machine. */
function memory_free_for_redis(?string $redis, array $figures): ?int
{
    $process = "/proc/{$figures['process_id']}"; // from another container, that is some other process
    $isHere = preg_match('~^(/|127\.|localhost$|\[?::1\]?$)~', redis_server($redis ?? 'default')['host'])
        && $figures['total_system_memory'] >> 10 === $figures['MemTotal']
        && preg_match('/redis|valkey|keydb/', kernel_file("$process/cmdline"));

    return $isHere ? min($figures['MemAvailable'] << 10, room_in_cgroups(kernel_file("$process/cgroup"))) : null;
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
