<?php

// Which classes a fresh worker of this release would find.

namespace Deploykit\Probe;

/** The names that the app had loaded at boot (in lower case), or that an autoloader has found. */
function autoloaded(): \ArrayObject
{
    static $names;
    if (! $names) {
        $atBoot = array_merge(get_declared_classes(), get_declared_interfaces(), get_declared_traits());
        $names = new \ArrayObject(array_fill_keys(array_map('strtolower', $atBoot), true));
        spl_autoload_register(function (string $name) use ($names): void {
            $names[$name] = true;
        }, true, true);
        spl_autoload_register(function (string $name) use ($names): void {
            unset($names[$name]);
        });
    }

    return $names;
}

/**
 * Whether a fresh worker would find the class by this name. This process may know it only because
 * it loaded another: one in the same file, in another letter case, or with a class_alias() below it.
 */
function autoloads(string $name): bool
{
    if (isset(autoloaded()[$name]) || isset(autoloaded()[strtolower($name)])) {
        return true;
    }
    foreach (spl_autoload_functions() as $loader) {
        if (is_array($loader) && is_a($loader[0], 'Composer\Autoload\ClassLoader') && $loader[0]->findFile($name)) {
            return true;
        }
    }
    foreach (composer_autoload('psr-4') as $prefix => $folders) {
        foreach (strpos($name, (string) $prefix) === 0 ? (array) $folders : [] as $folder) {
            if (is_file(base_path($folder).'/'.strtr(substr($name, strlen($prefix)), '\\', '/').'.php')) {
                return true;
            }
        }
    }

    return false;
}

function composer_autoload(string $kind): array
{
    return json_decode((string) @file_get_contents(base_path('composer.json')), true)['autoload'][$kind] ?? [];
}

function reflect_class(string $name): ?\ReflectionClass
{
    $exists = class_exists($name) || interface_exists($name, false) || trait_exists($name, false);

    return $exists ? new \ReflectionClass($name) : null;
}

function about_function(string $name): bool
{
    return function_exists($name);
}
