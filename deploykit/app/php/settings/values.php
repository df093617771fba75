<?php

// Reading settings, which may hold any value: Laravel looks at one only when it needs it.

namespace Deploykit\Probe;

use Illuminate\Support\ConfigurationUrlParser;

/** Its message names the setting, and never quotes a value, which may be a secret. */
final class OddSetting extends \RuntimeException
{
}

/** @param mixed $value */
function odd_setting(string $name, $value, string $wanted): OddSetting
{
    $kinds = ['array' => 'an array', 'NULL' => 'null', 'string' => 'text', 'boolean' => 'true or false'];
    $kind = is_object($value) ? 'a '.get_class($value) : $kinds[gettype($value)] ?? 'a number';

    return new OddSetting("$name is $kind, where $wanted is expected");
}

/**
 * An enum counts as Laravel takes it: by its value, or else by its name.
 *
 * @param mixed $value
 */
function as_text($value, string $name): ?string
{
    if (is_a($value, 'UnitEnum')) {
        return (string) ($value->value ?? $value->name);
    }
    if ($value === null || is_scalar($value) || (is_object($value) && method_exists($value, '__toString'))) {
        return $value === null ? null : (string) $value;
    }
    throw odd_setting($name, $value, 'text');
}

/** @param mixed $value */
function as_number($value, string $name): ?float
{
    if ($value === null || (is_scalar($value) && is_finite((float) $value))) {
        return $value === null ? null : (float) $value;
    }
    throw odd_setting($name, $value, 'a finite number');
}

/** @param mixed $value */
function as_array($value, string $name): array
{
    if ($value === null || is_array($value)) {
        return $value ?? [];
    }
    throw odd_setting($name, $value, 'an array');
}

function text_setting(string $name): ?string
{
    return as_text(config($name), $name);
}

/** The array, with text for each of these keys that it has. */
function with_texts(array $config, string $name, array $keys): array
{
    foreach (array_intersect_key($config, array_flip($keys)) as $key => $value) {
        $config[$key] = is_scalar($value) ? $value : as_text($value, "$name.$key");
    }

    return $config;
}

/**
 * A database or Redis connection, with its URL taken apart.
 *
 * @param mixed $config
 */
function parsed_connection($config, string $name, array $texts): array
{
    $config = is_string($config) ? $config : with_texts(as_array($config, $name), $name, $texts);

    return reading("$name.url", fn () => (new ConfigurationUrlParser)->parseConfiguration($config));
}

/**
 * What `$read` gives. Whatever else goes wrong in it is put down to the setting of this name.
 *
 * @return mixed
 */
function reading(string $name, \Closure $read)
{
    try {
        return $read();
    } catch (\Throwable $e) {
        throw $e instanceof OddSetting ? $e : new OddSetting("$name is not in a form that deploykit knows");
    }
}

/** What each reader gives, by its key. One that meets an odd setting is left out, and `odd` says why. */
function read_each(array $readers): array
{
    $found = [];
    foreach ($readers as $key => $read) {
        try {
            $found[$key] = $read();
        } catch (OddSetting $e) {
            $found['odd'] ??= $e->getMessage();
        }
    }

    return $found;
}

/**
 * Null if it meets an odd setting.
 *
 * @return mixed
 */
function unless_odd(\Closure $read)
{
    return read_each([$read])[0] ?? null;
}
