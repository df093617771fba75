<?php

// Raw commands, below Laravel's client, for one server or each node of a cluster.

namespace Deploykit\Probe;

/** For the server behind a connection, or each primary of its cluster: a function that runs a command. */
function redis_nodes(object $connection): array
{
    $client = $connection->client();
    if ($client instanceof \Predis\ClientInterface) {
        $isCluster = $connection instanceof \Illuminate\Redis\Connections\PredisClusterConnection;

        return array_map(fn ($node) => function (...$words) use ($node) {
            $reply = $node->executeRaw($words, $failed);
            if ($failed) {
                throw new \RuntimeException($reply);
            }

            return $reply;
        }, $isCluster ? array_values(iterator_to_array($client)) : [$client]);
    }
    $targets = method_exists($client, '_masters') ? array_map(fn ($node) => [$node], $client->_masters()) : [[]];

    return array_map(fn ($target) => function (...$words) use ($client, $target) {
        $reply = $client->rawCommand(...$target, ...$words);
        if ($reply === false) {
            throw new \RuntimeException((string) $client->getLastError());
        }

        return $reply;
    }, $targets);
}

/** The pattern of the keys that start with this text. */
function starting(string $text): string
{
    return addcslashes($text, '*?[]\\').'*';
}

function scan(\Closure $node, string $pattern): array
{
    [$cursor, $found] = ['0', []];
    do {
        [$cursor, $keys] = $node('SCAN', $cursor, 'MATCH', $pattern, 'COUNT', 5000);
        array_push($found, ...$keys);
    } while ((string) $cursor !== '0');

    return array_unique($found);
}
