<?php

// Stored data that only the app can open. Nothing here is unserialized, and nothing is written.

namespace Deploykit\Probe;

/** decrypt() would unserialize, and so run __wakeup(). The key never leaves this process. */
function decrypt_commands(array $arguments)
{
    return array_map(function (string $command) {
        try {
            return base64_encode(app('encrypter')->decryptString($command));
        } catch (\Throwable $error) {
            return null;
        }
    }, $arguments['commands']);
}

function verify_closures(array $arguments)
{
    $signer = property_of('Laravel\SerializableClosure\Serializers\Signed', 'signer');

    return array_map(function (array $signature) use ($signer) {
        [$serialized, $hash] = $signature;
        if (! $signer || $hash === null) {
            return ! $signer && $hash === null;
        }

        return $signer->verify(['serializable' => base64_decode($serialized), 'hash' => base64_decode($hash)]);
    }, $arguments['signatures']);
}

/** The `options` of each batch that exists, by id. */
function batch_options(array $arguments)
{
    if (config('queue.batching.driver', 'database') !== 'database') {
        throw new \RuntimeException('Batches are not kept in a database.');
    }
    $connection = app('db')->connection(config('queue.batching.database'));
    $found = [];
    foreach (array_chunk($arguments['ids'], 500) as $ids) {
        $rows = $connection->table(config('queue.batching.table', 'job_batches'))->useWritePdo()->whereIn('id', $ids);
        foreach ($rows->pluck('options', 'id') as $id => $options) {
            // On PostgreSQL, Laravel stores them in base64.
            $found[$id] = strpbrk((string) $options, ':;') ? base64_encode($options) : (string) $options;
        }
    }

    return (object) $found;
}

/** One page of failed jobs, as [id, "connection:queue", payload]. */
function failed_jobs(array $arguments)
{
    if ($query = failed_table()) {
        if ($arguments['after'] !== null) {
            $query->where('id', '>', $arguments['after']);
        }
        $rows = $query->orderBy('id')->limit($arguments['limit'])->get(['id', 'connection', 'queue', 'payload'])->all();
    } else {
        $rows = $arguments['after'] === null ? app('queue.failer')->all() : [];
    }

    return array_map(function ($row) {
        return [$row->id, "{$row->connection}:{$row->queue}", base64_encode($row->payload)];
    }, array_values($rows));
}
