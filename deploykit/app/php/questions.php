<?php

// The one question that belongs to no folder.

namespace Deploykit\Probe;

/** Answered once the app has booted. */
function ready(): bool
{
    return true;
}
