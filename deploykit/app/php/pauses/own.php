<?php

// A deploy's own pause. Each write matches the key and our token at once, so a pause that a person
// sets meanwhile is neither given an end nor lifted.

namespace Deploykit\Probe;

use Illuminate\Database\Query\Builder;

/** Gives whether it did: a pause that is there stays. */
function set_own_pause(string $key, string $token, float $seconds): bool
{
    return on_pause_key('pauses/set.lua', $key, $token, $seconds);
}

function renew_own_pause(string $key, string $token, float $seconds): void
{
    on_pause_key('pauses/renew.lua', $key, $token, $seconds);
}

/** Gives whether it was there. */
function lift_own_pause(string $key, string $token): bool
{
    return on_pause_key('pauses/lift.lua', $key, $token, 0);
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

function our_pause_row(string $token): Builder
{
    $row = fn () => $this->table()->where('key', $this->prefix.PAUSE_KEY)->where('value', $this->serialize($token));

    return $row->call(cache()->getStore());
}

/** Notes an event for `announce`. Given none, it hands over those that it has noted. */
function events_due(?object $add = null): array
{
    static $due = [];
    [$now, $due] = $add ? [[], [...$due, $add]] : [$due, []];

    return $now;
}
