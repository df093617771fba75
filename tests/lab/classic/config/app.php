<?php

$parts = ['Bus', 'Cache', 'Database', 'Encryption', 'Filesystem', 'Pipeline', 'Queue', 'Redis', 'View'];
$own = __DIR__.'/../bootstrap/providers.php';

return [
    'name' => env('APP_NAME'),
    'env' => env('APP_ENV'),
    'url' => 'http://localhost',
    'timezone' => 'UTC',
    'key' => env('APP_KEY'),
    'cipher' => 'AES-256-CBC',
    'providers' => [
        ...array_map(fn ($part) => "Illuminate\\$part\\{$part}ServiceProvider", $parts),
        Illuminate\Foundation\Providers\ConsoleSupportServiceProvider::class,
        Illuminate\Foundation\Providers\FoundationServiceProvider::class,
        ...is_file($own) ? require $own : [],
    ],
];
