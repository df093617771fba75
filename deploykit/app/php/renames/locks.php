<?php

// Moving the locks of unique and debounced jobs, whose keys hold the name of the class.

namespace Deploykit\Probe;

use Illuminate\Cache\DatabaseStore;
use Illuminate\Cache\RedisStore;

/** The items are the keys with these beginnings. Where two fall on one, the later to end stays. */
function locks_in_cache(string $name, array $starts): \Generator
{
    $store = cache()->store($name)->getStore();
    if ($store instanceof RedisStore) {
        $find = fn () => array_unique([$this->connection, $this->lockConnection ?? $this->connection]);
        [$list, $move] = [__NAMESPACE__.'\keys_starting', __NAMESPACE__.'\move_redis_key'];
    } elseif ($store instanceof DatabaseStore) {
        $find = fn () => [
            [$this->connection, $this->table],
            [$this->lockConnection ?? $this->connection, $this->lockTable],
        ];
        [$list, $move] = [__NAMESPACE__.'\rows_starting', __NAMESPACE__.'\move_cache_row'];
    } else {
        return;
    }
    foreach ($find->call($store) as $place) {
        $prefix = $store->getPrefix();
        $keys = array_merge(...array_map(fn ($start) => $list($place, $prefix.$start), $starts));
        foreach (array_chunk(array_map(fn ($key) => substr($key, strlen($prefix)), $keys), 100) as $old) {
            yield ['lock', $old, function (array $new) use ($move, $place, $prefix, $old): void {
                foreach ($new as $n => $key) {
                    $move($place, $prefix.$old[$n], $prefix.$key);
                }
            }];
        }
    }
}

/** In two scripts, because on a cluster the keys are on different nodes. */
function move_redis_key(?string $redis, string $old, string $new): void
{
    $found = lua($redis, 'renames/take_lock.lua', [$old]);
    if ($found[0] !== -2) { // or else it has just ended
        lua($redis, 'renames/put_lock.lua', [$new], $found);
    }
}

function rows_starting(array $place, string $start): array
{
    [$db, $table] = $place;
    $keys = read_table($db, fn () => keys_like($db->table($table)->useWritePdo(), $start)->pluck('key')->all());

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
