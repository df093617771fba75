<?php

// Stored data that only the app can open or seal. Its key never leaves this process, nothing is
// unserialized, and nothing is written.

namespace Deploykit\Probe;

/** In base64, or null where one cannot be. decrypt() would unserialize, and so run __wakeup(). */
function decrypt_commands(array $commands): array
{
    return array_map(function (string $command): ?string {
        try {
            return base64_encode(app('encrypter')->decryptString($command));
        } catch (\Throwable $error) {
            return null;
        }
    }, $commands);
}

function verify_closures(array $signatures): array
{
    $signer = closure_signer();

    return array_map(function (array $signature) use ($signer) {
        [$serialized, $hash] = $signature;
        if (! $signer || $hash === null) {
            return ! $signer && $hash === null;
        }

        return $signer->verify(['serializable' => base64_decode($serialized), 'hash' => base64_decode($hash)]);
    }, $signatures);
}

/** Answers each [topic, arguments], in base64 both ways, or gives null where it cannot. */
function seals(array $requests): array
{
    $signer = closure_signer();
    $topics = [
        'decrypt' => fn ($command) => base64_decode(decrypt_commands([$command])[0] ?? ''),
        'encrypt' => fn ($plain) => app('encrypter')->encryptString($plain),
        'sign' => fn ($new, $old, $hash) => $signer && $signer->verify(['serializable' => $old, 'hash' => $hash])
            ? $signer->sign($new)['hash']
            : '',
        'digest' => fn ($name) => in_array('xxh128', hash_algos(), true) ? hash('xxh128', $name) : '',
    ];

    return array_map(
        fn (array $request) => base64_encode($topics[$request[0]](...array_map('base64_decode', $request[1]))) ?: null,
        $requests
    );
}

/** The `options` of each batch that exists, by id. */
function batch_options(array $ids): object
{
    if (config('queue.batching.driver', 'database') !== 'database') {
        throw new \RuntimeException('Batches are not kept in a database.');
    }
    $connection = app('db')->connection(config('queue.batching.database'));
    $found = [];
    foreach (array_chunk($ids, 500) as $some) {
        $rows = $connection->table(config('queue.batching.table', 'job_batches'))->useWritePdo()->whereIn('id', $some);
        foreach ($rows->pluck('options', 'id') as $id => $options) {
            // On PostgreSQL, Laravel stores them in base64.
            $found[$id] = strpbrk((string) $options, ':;') ? base64_encode($options) : (string) $options;
        }
    }

    return (object) $found;
}
