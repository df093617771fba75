<?php

// What Laravel's migrator knows.

namespace Deploykit\Probe;

/** The path of each of this release's migrations, by name. */
function migration_files(): array
{
    $migrator = app('migrator');

    return $migrator->getMigrationFiles(array_merge($migrator->paths(), [database_path('migrations')]));
}

/** Null if the database has no table of them yet. */
function migrations_that_ran(): ?array
{
    $migrator = app('migrator');
    $sqlite = sqlite_file((string) text_setting('database.default'));
    if (($sqlite && ! is_file($sqlite)) || ! $migrator->repositoryExists()) {
        return null;
    }

    return $migrator->getRepository()->getRan();
}
