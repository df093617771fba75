<?php

// Which kind of store a queue connection has.

namespace Deploykit\Probe;

// By the connection's driver.

const QUEUE_STORES = [
    'database' => TableQueueStore::class,
    'redis' => RedisQueueStore::class,
];

/** A connection may have another driver in this release than where it was looked at: that is taken for Redis. */
function queue_store(string $connection): QueueStore
{
    $class = QUEUE_STORES[config('queue.connections')[$connection]['driver']] ?? RedisQueueStore::class;

    return new $class($connection);
}
