<?php

// Where one of the app's Redis connections leads. phpredis and Predis read the same file differently.

namespace Deploykit\Probe;

const TLS_SCHEMES = '/^(tls|ssl|rediss)/i';
const REDIS_TEXTS = ['url', 'scheme', 'host', 'path', 'port', 'database', 'prefix', 'username'];

/** Null if there is no such connection. */
function redis_server(string $name): ?array
{
    $all = (array) config('database.redis');
    $at = isset($all[$name]) ? "database.redis.$name" : "database.redis.clusters.$name";

    return reading($at, fn () => describe_redis($all, $name, $at));
}

function describe_redis(array $all, string $name, string $at): ?array
{
    $cluster = ! isset($all[$name]);
    $own = $cluster ? (array) ($all['clusters'][$name] ?? []) : [$all[$name]];
    $isNode = fn ($node) => is_array($node) || is_string($node);
    $parse = fn ($node, $key) => parsed_connection($node, $cluster ? "$at.$key" : $at, REDIS_TEXTS);
    $listed = $cluster ? array_filter(array_diff_key($own, ['options' => 1, 'prefix' => 1]), $isNode) : $own;
    $nodes = array_map($parse, $listed, array_keys($listed));
    if (! $nodes) {
        return null;
    }
    $ownPrefix = array_filter(['prefix' => $nodes[0]['prefix'] ?? null], 'is_string');
    $common = as_array($all['options'] ?? null, 'database.redis.options');
    $common = with_texts($common, 'database.redis.options', ['prefix']);
    $options = $cluster
        ? array_merge($common, $all['clusters']['options'] ?? [], $own['options'] ?? [])
        : array_merge($common, $nodes[0]['options'] ?? [], $ownPrefix);
    $config = ($all['client'] ?? null) === 'predis'
        ? predis_config($name, $nodes[0], array_intersect_key($own, ['prefix' => 1]) + $options, $cluster)
        : phpredis_config($nodes[0], $options, $cluster);
    $addresses = array_map(__NAMESPACE__.'\redis_address', $cluster ? $nodes : [$config]);
    sort($addresses);
    [$username, $password] = redis_credentials($config);
    $marks = array_keys(array_filter($nodes[0] + $options));

    return redis_tls($config, $addresses[0][0]) + [
        'host' => $addresses[0][0],
        'port' => $addresses[0][1],
        'database' => $cluster ? 0 : (int) ($config['database'] ?? 0),
        'prefix' => (string) ($config['prefix'] ?? ''),
        'cluster' => $cluster,
        'seeds' => $cluster ? $addresses : [],
        'replicated' => (bool) preg_grep('/^(0|replication|sentinel.*)$/', $marks),
        'username' => $password && $username ? (string) $username : null,
        'password' => $password ? as_text($password, "$at.password") : null,
    ];
}

function phpredis_config(array $node, array $options, bool $cluster): array
{
    // A cluster takes only addresses from its nodes.
    $taken = $cluster ? array_intersect_key($node, ['host' => 1, 'scheme' => 1, 'driver' => 1]) : $node;
    $config = array_merge($taken, $options);
    $context = $config['context'] ?? null;
    $ssl = $context['stream'] ?? $context['ssl'] ?? $context;

    return ['ssl' => $ssl] + $config + ['auth' => $context['auth'] ?? null];
}

function predis_config(string $name, array $node, array $options, bool $cluster): array
{
    $defaults = $options['parameters'][$name] ?? $options['parameters'] ?? [];
    $config = ['prefix' => $options['prefix'] ?? ''] + ($cluster ? array_filter($node) : $node) + $defaults;

    return ['ssl' => names_scheme($config, TLS_SCHEMES) ? $config['ssl'] ?? [] : null] + $config;
}

/** A Unix socket is a path with the port 0. */
function redis_address(array $config): array
{
    $host = ($config['scheme'] ?? null) === 'unix'
        ? $config['path'] ?? $config['host']
        : $config['host'] ?? '127.0.0.1';
    $host = preg_replace('~^\w+://~', '', (string) $host);

    return [$host, strpos($host, '/') === 0 ? 0 : ((int) ($config['port'] ?? 0) ?: 6379)];
}

function redis_credentials(array $config): array
{
    $given = ($config['password'] ?? null) ?: $config['auth'] ?? null;
    if (! is_array($given)) {
        return [$config['username'] ?? null, $given];
    }

    return isset($given['pass'])
        ? [$given['user'] ?? null, $given['pass']]
        : array_pad(array_values($given), -2, null);
}

function names_scheme(array $config, string $pattern): bool
{
    $inHost = strstr((string) ($config['host'] ?? ''), '://', true);
    $schemes = [$config['scheme'] ?? null, $config['driver'] ?? null, $inHost];

    return (bool) preg_grep($pattern, array_filter($schemes));
}

function redis_tls(array $config, string $host): array
{
    $ssl = $config['ssl'] ?? [];
    // phpredis takes a stream context to mean TLS, unless a scheme says otherwise.
    $plain = names_scheme($config, '/^tcp$/i') || strpos($host, '/') === 0;
    $onlyOnHost = ['local_cert' => 1, 'peer_fingerprint' => 1, 'allow_self_signed' => 1];

    return [
        'tls' => names_scheme($config, TLS_SCHEMES) || (isset($config['ssl']) && ! $plain),
        'tls_ca' => is_readable($ssl['cafile'] ?? '') ? file_get_contents($ssl['cafile']) : null,
        'tls_verify' => (bool) ($ssl['verify_peer'] ?? true) && ! ($ssl['allow_self_signed'] ?? false),
        'tls_verify_name' => (bool) ($ssl['verify_peer_name'] ?? true),
        'tls_name' => isset($ssl['peer_name']) ? (string) $ssl['peer_name'] : null,
        'tls_options' => json_encode((object) $ssl) ?: '{}',
        'tls_on_host' => (bool) array_filter(array_intersect_key($ssl, $onlyOnHost)),
    ];
}
