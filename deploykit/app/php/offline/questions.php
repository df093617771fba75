<?php

// What went wrong in a boot without services.

namespace Deploykit\Probe;

/** Each as [class, where it stopped]. */
function failed_providers(): array
{
    return provider_failures()->getArrayCopy();
}
