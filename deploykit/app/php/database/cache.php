<?php

// The app's cache, which may be a table that no migration has made yet.

namespace Deploykit\Probe;

use Illuminate\Cache\DatabaseStore;
use Illuminate\Database\Query\Builder;

/** Writes to the cache. Until a migration has made its table, no worker is there to read it. */
function write_cache(\Closure $write): void
{
    $store = cache()->getStore();
    if (! $store instanceof DatabaseStore) {
        $write();
    } elseif (($db = $store->getConnection())->getDriverName() === 'sqlite') {
        unless_error(NO_TABLE, null, fn () => in_transaction($db, true, 8, $write));
    } else {
        unless_error(NO_TABLE, null, $write);
    }
}

/** When each key with this beginning ends in a database cache. Laravel's "for ever" is ten years. */
function cache_rows(string $start): array
{
    $store = cache()->getStore();
    if (! $store instanceof DatabaseStore) {
        return [];
    }
    $rows = (fn () => $this->table())->call($store)->useWritePdo();
    $from = $store->getPrefix().$start;
    $ends = [];
    foreach (keys_like($rows, $from)->pluck('expiration', 'key') as $key => $time) {
        if (strpos($key, $from) === 0) {
            $ends[substr($key, strlen($store->getPrefix()))] = $time > time() + 5 * 365 * 86400 ? null : (int) $time;
        }
    }

    return $ends;
}

/** A prefix may hold LIKE's own signs, so this match is loose. The caller makes it exact. */
function keys_like(Builder $rows, string $start): Builder
{
    return $rows->where('key', 'like', preg_replace('/[%\\\\]/', '_', $start).'%');
}
