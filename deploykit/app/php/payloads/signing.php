<?php

// The signatures of queued closures.

namespace Deploykit\Probe;

/** Null if the app signs none. */
function closure_signer(): ?object
{
    return property_of('Laravel\SerializableClosure\Serializers\Signed', 'signer');
}
