<?php

// A deploy's own pause. Each write matches the key and our token at once, so a pause that a person
// sets meanwhile is neither given an end nor lifted. The cache is Redis, or else a table.

namespace Deploykit\Probe;

use Illuminate\Cache\RedisStore;
use Illuminate\Database\Query\Builder;

/** Gives whether it did: a pause that is there stays. */
function set_own_pause(string $key, string $token, float $seconds): bool
{
    return caches_in_redis()
        ? on_pause_key('pauses/set.lua', $key, $token, $seconds)
        : unless_error(NO_TABLE, false, fn () => cache()->add($key, $token, (int) ceil($seconds)));
}

function renew_own_pause(string $key, string $token, float $seconds): void
{
    if (caches_in_redis()) {
        on_pause_key('pauses/renew.lua', $key, $token, $seconds);
    } else {
        write_cache(fn () => own_pause_row($key, $token)->update(['expiration' => time() + (int) ceil($seconds)]));
    }
}

/** Gives whether it was there. */
function lift_own_pause(string $key, string $token): bool
{
    return caches_in_redis()
        ? on_pause_key('pauses/lift.lua', $key, $token, 0)
        : unless_error(NO_TABLE, false, fn () => own_pause_row($key, $token)->delete() > 0);
}

function caches_in_redis(): bool
{
    return cache()->getStore() instanceof RedisStore;
}

/** Runs a script on a pause key, with the token in the store's own encoding as ARGV[1]. */
function on_pause_key(string $script, string $key, string $token, float $seconds): bool
{
    $store = cache()->getStore();
    $encode = fn ($token) => method_exists($this, 'pack')
        ? $this->pack($token, $this->connection())
        : $this->serialize($token);
    $values = [$encode->call($store, $token), (int) ($seconds * 1000)];

    return (bool) lua(cache_connection(), $script, [$store->getPrefix().$key], $values);
}

function own_pause_row(string $key, string $token): Builder
{
    $row = fn () => $this->table()->where('key', $this->prefix.$key)->where('value', $this->serialize($token));

    return $row->call(cache()->getStore());
}

/** Notes an event for `announce`. Given none, it hands over those that it has noted. */
function events_due(?object $add = null): array
{
    static $due = [];
    [$now, $due] = $add ? [[], [...$due, $add]] : [$due, []];

    return $now;
}
