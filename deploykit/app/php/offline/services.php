<?php

// Services that are empty and reach nothing. Each keeps its name, which jobs may hold.

namespace Deploykit\Probe;

use Illuminate\Database\Connectors\ConnectionFactory;
use Illuminate\Database\SQLiteConnection;
use Illuminate\Foundation\Application;
use Illuminate\Redis\Connections\Connection;
use Illuminate\Redis\RedisManager;

function replace_drivers(Application $app): void
{
    $drivers = [
        'broadcasting.connections' => ['driver' => 'null'],
        'cache.stores' => ['driver' => 'array'],
        'filesystems.disks' => ['driver' => 'local', 'root' => $app->storagePath().'/app'],
        'logging.channels' => ['driver' => 'single', 'path' => $app->storagePath().'/logs/laravel.log'],
        'mail.mailers' => ['transport' => 'array', 'url' => null],
        'queue.connections' => ['driver' => 'null'],
    ];
    foreach ($drivers as $key => $driver) {
        $app['config'][$key] = array_map(fn ($it) => $driver + (array) $it, $app['config'][$key] ?? []);
    }
    $app['config']['session.driver'] = 'array';
}

/** These also cover a connection that a provider adds. */
function replace_services(Application $app): void
{
    $app->extend('db.factory', fn () => empty_databases($app));
    $app->extend('redis', fn () => empty_redis($app));
    $app->afterResolving('Illuminate\Http\Client\Factory', fn ($http) => $http->fake());
}

function empty_databases(Application $app): ConnectionFactory
{
    return new class ($app) extends ConnectionFactory {
        /** @param string|null $name */
        public function make(array $config, $name = null): SQLiteConnection
        {
            $none = function (): void {
                throw new \RuntimeException('There is no database.');
            };

            return new class ($none, '', '', ['name' => $name] + $config) extends SQLiteConnection {
                /**
                 * @param string $query
                 * @param array $bindings
                 */
                protected function run($query, $bindings, \Closure $callback): array
                {
                    return [];
                }
            };
        }
    };
}

function empty_redis(Application $app): RedisManager
{
    return new class ($app, 'phpredis', []) extends RedisManager {
        /** @param string|null $name */
        public function resolve($name = null): Connection
        {
            return new class extends Connection {
                /** @param string $method */
                public function command($method, array $parameters = []): void
                {
                }

                /**
                 * @param array|string $channels
                 * @param string $method
                 */
                public function createSubscription($channels, \Closure $callback, $method = 'subscribe'): void
                {
                }
            };
        }
    };
}
