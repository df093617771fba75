<?php

// The commit record: the one record, in the queue's store, that says whether a switch happens.

namespace Deploykit\Probe;

/**
 * Moves the record from one of the states `from` to `to`, and gives the state that it is in.
 * With a `claim` of some seconds it is then this host's alone to change. `hosts` are all who will ask.
 */
function commit_record(
    string $id,
    string $connection,
    string $host,
    array $from,
    string $to,
    array $hosts = [],
    ?float $claim = null,
    bool $outwaitLocks = false
): string {
    $advance = fn () => queue_store($connection)->advanceRecord($id, $host, $from, $to, $hosts, $claim);

    return $outwaitLocks ? unless_error(LOCKED, 'locked', $advance) : $advance();
}

/** Says that this host, or else each of `hosts`, needs the record no more. */
function leave_record(string $id, string $connection, string $host, array $hosts = []): void
{
    queue_store($connection)->leaveRecord($id, $host, $hosts ?: [$host]);
}
