<?php

/** How a job reports what it did. */
function emit(string $line): void
{
    file_put_contents(storage_path('emitted.log'), $line."\n", FILE_APPEND);
}

/** A value as text. 42, 42.0 and "42" look alike, since a job loses nothing between them. */
function show(mixed $value): string
{
    return match (true) {
        is_null($value), is_bool($value) => var_export($value, true),
        is_scalar($value) => "'{$value}'",
        is_array($value) => json_encode(array_map('show', $value)),
        // By position, which a new name or backing value leaves alone.
        $value instanceof UnitEnum => 'case '.array_search($value, $value::cases(), true),
        $value instanceof DateTimeInterface => $value->format('c'),
        $value instanceof Illuminate\Database\Eloquent\Model => "row {$value->getKey()}",
        $value instanceof Illuminate\Support\Collection => 'collection '.show($value->all()),
        default => $value::class,
    };
}
