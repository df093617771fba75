<?php

// A deploy's pause in a database cache. Each write matches the key and our token at once, so a
// pause that a person sets meanwhile is neither given an end nor lifted.

namespace Deploykit\Probe;

use Illuminate\Queue\Events\QueuesPaused;
use Illuminate\Queue\Events\QueuesResumed;

function pause_in_table(array $arguments): void
{
    write_cache(fn () => cache()->add(PAUSE_KEY, $arguments['token'], (int) ceil($arguments['seconds'])) && events_due(new QueuesPaused));
}

function renew_pause_in_table(array $arguments): void
{
    write_cache(fn () => our_pause_row($arguments['token'])->update(['expiration' => time() + (int) ceil($arguments['seconds'])]));
}

function resume_in_table(array $arguments): void
{
    write_cache(fn () => our_pause_row($arguments['token'])->delete() && events_due(new QueuesResumed));
}

function our_pause_row(string $token)
{
    $row = fn () => $this->table()->where('key', $this->prefix.PAUSE_KEY)->where('value', $this->serialize($token));

    return $row->call(cache()->getStore());
}
