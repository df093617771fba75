<?php

// The signatures of queued closures.

namespace Deploykit\Probe;

/** Null if the app signs none. */
function closure_signer(): ?object
{
    return property_of('Laravel\SerializableClosure\Serializers\Signed', 'signer');
}

/** Gives a closure's hash as the app's signer does. OpenSSL is three times as fast as `hash_hmac`. */
function quick_signer(): \Closure
{
    $signer = closure_signer();
    $usual = fn (string $closure) => $signer ? $signer->sign($closure)['hash'] : null;
    $key = str_pad((string) ($signer ? property_of($signer, 'secret') : ''), 64, "\0");
    [$inner, $outer] = [$key ^ str_repeat("\x36", 64), $key ^ str_repeat("\x5c", 64)];
    $quick = fn (string $closure) => \base64_encode(
        \openssl_digest($outer.\openssl_digest($inner.$closure, 'sha256', true), 'sha256', true)
    );

    return unless_error('//', '', fn () => $quick('trial')) === $usual('trial') ? $quick : $usual;
}
