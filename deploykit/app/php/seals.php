<?php

// Opens and seals rewritten jobs. The key never leaves this process, and nothing is unserialized.

namespace Deploykit\Probe;

/** Answers each [topic, arguments], in base64 both ways, or gives null where it cannot. */
function seals(array $arguments)
{
    $signer = property_of('Laravel\SerializableClosure\Serializers\Signed', 'signer');
    $topics = [
        'decrypt' => fn ($command) => base64_decode(decrypt_commands(['commands' => [$command]])[0] ?? ''),
        'encrypt' => fn ($plain) => app('encrypter')->encryptString($plain),
        'sign' => fn ($new, $old, $hash) => $signer && $signer->verify(['serializable' => $old, 'hash' => $hash])
            ? $signer->sign($new)['hash']
            : '',
        'digest' => fn ($name) => in_array('xxh128', hash_algos(), true) ? hash('xxh128', $name) : '',
    ];

    return array_map(
        fn (array $request) => base64_encode($topics[$request[0]](...array_map('base64_decode', $request[1]))) ?: null,
        $arguments['requests']
    );
}
