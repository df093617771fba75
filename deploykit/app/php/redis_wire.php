<?php

// Talking to Redis below Laravel's client: for the deployer, and to each node of a cluster.

namespace Deploykit\Probe;

/** Sends bytes on a connection that is kept under `id`, and returns the bytes of the replies. */
function redis_exchange(array $arguments): string
{
    static $wires = [];
    $id = $arguments['id'];
    if ($arguments['address']) {
        unset($wires[$id]);
        $context = stream_context_create([
            'ssl' => json_decode($arguments['tls_options'], true),
            'socket' => ['tcp_nodelay' => true],
        ]);
        $wires[$id] = stream_socket_client($arguments['address'], $code, $why, $arguments['seconds'] / 2, STREAM_CLIENT_CONNECT, $context);
        if (! $wires[$id]) {
            wire_failed(null, $why);
        }
        stream_set_timeout($wires[$id], (int) ceil($arguments['seconds']));
    }
    $wire = $wires[$id] ?? wire_failed(null);
    $commands = base64_decode($arguments['commands']);
    fwrite($wire, $commands);
    for ([$replies, $due] = ['', count_commands($commands)]; $due > 0; $due--) {
        $replies .= $reply = read_value($wire);
        if ($reply[0] === '-') {
            break; // Redis may hang up after an error, and the caller goes no further
        }
    }

    return base64_encode($replies);
}

function count_commands(string $bytes): int
{
    $stream = fopen('php://memory', 'r+');
    fwrite($stream, $bytes);
    rewind($stream);
    for ($count = 0; ftell($stream) < strlen($bytes); $count++) {
        read_value($stream);
    }

    return $count;
}

/** The bytes of the next command or reply on a stream. */
function read_value($wire): string
{
    for ([$bytes, $due] = ['', 1]; $due > 0; $due--) {
        $bytes .= $line = (string) fgets($wire);
        if (substr($line, -2) !== "\r\n") {
            wire_failed($wire);
        }
        $size = (int) substr($line, 1);
        if ($line[0] === '*') {
            $due += max($size, 0);
        } elseif ($line[0] === '$' && $size >= 0) {
            $bytes .= $body = (string) stream_get_contents($wire, $size + 2);
            if (strlen($body) !== $size + 2) {
                wire_failed($wire);
            }
        }
    }

    return $bytes;
}

function wire_failed($wire, string $why = 'the connection was closed'): void
{
    throw new \RuntimeException($wire && stream_get_meta_data($wire)['timed_out'] ? 'timed out' : $why);
}

/** For the server behind a connection, or each primary of its cluster: a function that runs a raw command. */
function redis_nodes($connection): array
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
