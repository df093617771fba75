<?php

// Servers hang up on a connection that is idle, as a probe's are during a build or a drain.
// Nothing here waits for a server: a connection that is let go is made again when it is next used.

namespace Deploykit\Probe;

use Illuminate\Database\Events\QueryExecuted;

const DATABASE_IDLE = 0.9; // seconds; less than any timeout that a server can be given
const FIREWALL_IDLE = 120; // one that forgets a connection tells neither end

function drop_idle_connections(): void
{
    if (app()->resolved('redis')) {
        unless_error('//', null, fn () => drop_closed_redis());
    }
    if (app()->resolved('db')) {
        unless_error('//', null, fn () => drop_idle_databases());
    }
}

/** The sockets of phpredis and Predis are PHP's streams, which know when the other end has closed. */
function drop_closed_redis(): void
{
    static $known = [], $since;
    $since ??= microtime(true);
    $isSocket = fn ($stream) => strpos(stream_get_meta_data($stream)['stream_type'], 'socket') !== false;
    $streams = [...get_resources('stream'), ...get_resources('persistent stream')];
    $closed = array_map('intval', array_filter($streams, fn ($stream) => $isSocket($stream) && @feof($stream)));
    if (array_diff($closed, $known) || microtime(true) - $since > FIREWALL_IDLE) {
        array_map([app('redis'), 'purge'], array_keys(app('redis')->connections() ?? []));
        [$known, $since] = [$closed, microtime(true)];
    }
}

/** PDO cannot tell, and Laravel reconnects only after the errors whose wording it knows. */
function drop_idle_databases(): void
{
    static $used;
    if (! $used) {
        $used = new \ArrayObject;
        app('events')->listen(QueryExecuted::class, function (QueryExecuted $query) use ($used): void {
            $used[$query->connectionName] = microtime(true);
        });
    }
    foreach (app('db')->getConnections() as $name => $db) {
        $open = $db->getRawPdo() instanceof \PDO || $db->getRawReadPdo() instanceof \PDO;
        if ($open && $db->getDriverName() !== 'sqlite' && microtime(true) - ($used[$name] ?? 0) > DATABASE_IDLE) {
            app('db')->reconnect($name);
        }
    }
}
