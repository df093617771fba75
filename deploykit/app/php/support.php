<?php

// Small tools that several folders use.

namespace Deploykit\Probe;

/**
 * What `$work` gives, or `$instead` if it fails in the way that the pattern describes.
 *
 * @param mixed $instead
 * @return mixed
 */
function unless_error(string $pattern, $instead, \Closure $work)
{
    try {
        return $work();
    } catch (\Throwable $e) {
        if (preg_match($pattern, $e->getMessage())) {
            return $instead;
        }
        throw $e;
    }
}

/**
 * A property of any visibility, of an object or a class; null if this Laravel has none.
 *
 * @param object|string $holder
 * @return mixed
 */
function property_of($holder, string $name)
{
    if (! property_exists($holder, $name)) {
        return null;
    }
    $property = new \ReflectionProperty($holder, $name);
    if (PHP_VERSION_ID < 80100) {
        $property->setAccessible(true);
    }

    return $property->getValue(is_object($holder) ? $holder : null);
}

/** A file of /proc or /sys, or '' if it cannot be read. */
function kernel_file(string $path): string
{
    return (string) @file_get_contents($path);
}

/** The old and the new value under each key of `$new`, in one flat list. */
function in_turns(array $old, array $new): array
{
    return array_merge(...array_map(fn ($key) => [$old[$key], $new[$key]], array_keys($new)));
}
