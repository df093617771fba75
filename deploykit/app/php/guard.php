<?php

// What another tool is doing to the app, or has left behind.

namespace Deploykit\Probe;

function in_maintenance(): bool
{
    return app()->isDownForMaintenance();
}

/** How one host tells the others that the tool's migration is running on it. */
function announce_migration(array $arguments): void
{
    write_cache(fn () => cache()->put("deploykit:migrating:{$arguments['id']}", 1, (int) ceil($arguments['seconds'])));
}

function migration_announced(array $arguments): bool
{
    return cache()->has("deploykit:migrating:{$arguments['id']}");
}
