<?php

// The commit record as a key in Redis. It expires by itself.

namespace Deploykit\Probe;

/** A record that names a host is that host's to change, until the time that it names. */
function advance_key(string $connection, string $id, string $host, array $from, string $to, ?float $claim): string
{
    $values = [$host, implode(' ', $from), $to, $claim ?? ''];

    return lua(queue_connection($connection), 'commit/advance_key.lua', ["deploykit:commit:{$id}"], $values);
}
