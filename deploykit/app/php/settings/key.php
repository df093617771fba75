<?php

// Whether the app can use its APP_KEY.

namespace Deploykit\Probe;

/** Whatever else keeps the encrypter from starting is not the key's fault. */
function key_fits(): bool
{
    try {
        app('encrypter');
    } catch (\Throwable $e) {
        return ! preg_match('/Unsupported cipher|only supported ciphers/', $e->getMessage());
    }

    return true;
}
