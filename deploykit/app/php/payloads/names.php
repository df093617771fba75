<?php

// What can be told of a job without unserializing it, and without giving its data away.

namespace Deploykit\Probe;

/** The app's own class, where the framework has wrapped it. Any other display name may hold data. */
function job_class(string $payload): string
{
    $job = json_decode($payload, true);
    $handler = is_string($job['job'] ?? null) ? explode('@', $job['job'])[0] : null;
    $isName = fn ($name) => is_string($name) && preg_match('/^[\w\\\\\x80-\xff]+$/D', $name);
    $class = current(array_filter([$job['data']['commandName'] ?? null, $handler], $isName)) ?: '(unreadable)';
    $shown = $job['displayName'] ?? null;

    return strpos($class, 'Illuminate\\') === 0 && $isName($shown) && strpos($shown, '\\') ? $shown : $class;
}

/**
 * A payload with nothing left in it but what names its class.
 *
 * @param mixed $job Whatever json_decode() made of the payload.
 */
function job_names($job): string
{
    return (string) json_encode([
        'displayName' => $job['displayName'] ?? null,
        'data' => ['commandName' => $job['data']['commandName'] ?? null],
    ]);
}
