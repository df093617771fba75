<?php

// How one host tells the others that another tool's migration is running on it.

namespace Deploykit\Probe;

function announce_migration(array $arguments): void
{
    write_cache(fn () => cache()->put("deploykit:migrating:{$arguments['id']}", 1, (int) ceil($arguments['seconds'])));
}

function migration_announced(array $arguments): bool
{
    return cache()->has("deploykit:migrating:{$arguments['id']}");
}
