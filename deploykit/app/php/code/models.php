<?php

// An Eloquent model's table and key, as far as they can be told without making one.

namespace Deploykit\Probe;

use Illuminate\Support\Str;

function describe_model(\ReflectionClass $class): array
{
    $defaults = $class->getDefaultProperties();
    $attribute = 'Illuminate\Database\Eloquent\Attributes\Table';
    $resolvers = property_of('Illuminate\Database\Eloquent\Model', 'relationResolvers') ?? [];
    $dynamic = [];
    foreach (array_merge([$class->name], class_parents($class->name)) as $level) {
        $dynamic = array_merge($dynamic, array_keys($resolvers[$level] ?? []));
    }

    $table = $defaults['table'] ?? attribute_argument($class, $attribute, 'name');
    $key = $defaults['primaryKey'] ?? null;
    $key = $key === 'id' ? attribute_argument($class, $attribute, 'key', 1) ?? $key : $key;

    return [
        'table' => (string) ($table ?? Str::snake(Str::pluralStudly($class->getShortName()))),
        'key' => is_string($key) ? $key : json_encode($key),
        'key_type' => model_key_type($class, $attribute),
        'dynamic_relations' => $dynamic,
    ];
}

/** Eloquent casts a key only if it increments, so any other may hold either type. */
function model_key_type(\ReflectionClass $class, string $attribute): string
{
    $defaults = $class->getDefaultProperties();
    $type = attribute_argument($class, $attribute, 'keyType', 2) ?? $defaults['keyType'];
    $generated = preg_grep('/^Illuminate.*Has(Uuids|Ulids)$/', class_uses_recursive($class->name))
        && describe_place($class->getMethod('uniqueIds'))['vendor'];
    if ($type === 'string' || $generated) {
        return 'string';
    }
    $increments = attribute_argument($class, $attribute, 'incrementing', 3) ?? $defaults['incrementing'];
    $without = 'Illuminate\Database\Eloquent\Attributes\WithoutIncrementing';
    for ($level = $class; PHP_VERSION_ID >= 80000 && $level; $level = $level->getParentClass()) {
        $increments = $increments && ! $level->getAttributes($without);
    }

    return $increments && in_array($type, ['int', 'integer'], true) && ! key_type_is_computed($class) ? 'int' : '';
}

/** Whether a parent, a trait or the class has code that may overrule the declared type of the key. */
function key_type_is_computed(\ReflectionClass $class): bool
{
    $overrules = '/function\s+get(Key|KeyType|Incrementing)\s*\('
        .'|->\s*((keyType|incrementing)\s*=[^=]|set(KeyType|Incrementing)\b)/i';
    $inherited = array_values(class_parents($class->name) + class_uses_recursive($class->name));
    foreach ([$class->name, ...$inherited] as $name) {
        if ($name === 'Illuminate\Database\Eloquent\Model') {
            continue;
        }
        $file = (new \ReflectionClass($name))->getFileName();
        if (is_file($file) && preg_match($overrules, file_get_contents($file))) {
            return true;
        }
    }

    return false;
}
