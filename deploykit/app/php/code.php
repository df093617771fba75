<?php

// Facts about a release's code. Classes are loaded and reflected, never instantiated.

namespace Deploykit\Probe;

/** Answers many [topic, name] questions at once. One that throws does not stop the others. */
function code(array $arguments): array
{
    return with_methods(code_rows($arguments['questions']));
}

function code_rows(array $questions): array
{
    $found = [];
    autoloaded();
    foreach ($questions as [$topic, $name]) {
        try {
            $found[] = [$topic, $name, call_user_func(__NAMESPACE__.'\about_'.$topic, $name), null];
        } catch (\Throwable $error) {
            $found[] = [$topic, $name, null, for_people(get_class($error).': '.$error->getMessage())];
        }
        // What the container would go on to make saves a round trip for each level.
        foreach (recipes_behind($topic, end($found)[2]) as $behind => $recipe) {
            $found[] = ['recipe', (string) $behind, $recipe, null];
        }
    }

    // A later question may have loaded the file that an earlier class shares.
    foreach ($found as $row => [$topic, $name, $facts, $error]) {
        if ($topic === 'class' && ! $facts && ! $error && class_exists($name, false)) {
            $found[$row][2] = about_class($name);
        }
    }

    return $found;
}

/** Classes share most methods, through parents and traits, so an answer describes each once. */
function described_methods(): \ArrayObject
{
    static $methods;

    return $methods = $methods ?? new \ArrayObject;
}

function with_methods(array $rows): array
{
    return [$rows, (object) described_methods()->exchangeArray([])];
}

/** Its key among the described methods, and its owner, which for a trait's is the class using it. */
function refer_to_method(\ReflectionMethod $method): array
{
    $described = ['owner' => ''] + describe_method($method);
    $key = 'm'.substr(sha1(serialize($described)), 0, 16);
    described_methods()[$key] = $described;

    return [$key, $method->class];
}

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

function about_class(string $name): ?array
{
    if (! $class = reflect_class($name)) {
        return null;
    }
    $isEnum = PHP_VERSION_ID >= 80100 && $class->isEnum();
    $traits = array_values(class_uses_recursive($class->name));
    $parents = array_values(class_parents($class->name));
    $properties = $methods = $digests = $constants = [];

    foreach (array_merge([$class->name], $parents, $traits) as $part) {
        if ($file = (new \ReflectionClass($part))->getFileName()) {
            $digests[release_path($file)] = file_digest($file);
        }
    }
    foreach (array_merge([$class->name], $parents) as $level) {
        $reflected = new \ReflectionClass($level);
        foreach ($reflected->getProperties() as $property) {
            if ($level === $class->name || $property->isPrivate()) {
                $properties[] = describe_property($property);
            }
        }
        foreach ($reflected->getMethods() as $method) {
            if (! isset($methods[strtolower($method->name)])) {
                $methods[strtolower($method->name)] = refer_to_method($method);
            }
        }
    }
    foreach ($class->getConstants() as $constant => $value) {
        $constants[$constant] = md5(var_export($value, true));
    }
    $timeout = attribute_argument($class, 'Illuminate\Queue\Attributes\Timeout', 'timeout');

    return [
        'name' => $class->name,
        'kind' => $isEnum ? 'enum' : ($class->isInterface() ? 'interface' : (
            $class->isTrait() ? 'trait' : ($class->isAbstract() ? 'abstract class' : 'class')
        )),
        'autoloads' => autoloads($name),
        'parents' => $parents,
        'interfaces' => $class->getInterfaceNames(),
        'traits' => $traits,
        'properties' => $properties,
        'methods' => (object) $methods,
        'constants' => (object) $constants,
        'cases' => $isEnum ? array_column($class->name::cases(), 'name') : [],
        'backing' => $isEnum ? array_map('strval', array_column($class->name::cases(), 'value')) : [],
        'readonly' => PHP_VERSION_ID >= 80200 && $class->isReadOnly(),
        'digests' => (object) $digests,
        'timeout' => is_numeric($timeout) ? (float) $timeout : null,
        'model' => $class->isSubclassOf('Illuminate\Database\Eloquent\Model') ? describe_model($class) : null,
    ] + describe_place($class);
}

function describe_property(\ReflectionProperty $property): array
{
    $modern = PHP_VERSION_ID >= 80400;
    $default = null;
    if (PHP_VERSION_ID < 80000) {
        $defaults = $property->getDeclaringClass()->getDefaultProperties();
        $default = array_key_exists($property->name, $defaults) ? serialize($defaults[$property->name]) : null;
    } elseif ($property->hasDefaultValue()) {
        $default = serialize($property->getDefaultValue());
    }

    return array_filter([
        'name' => $property->name,
        'owner' => $property->class,
        'visibility' => visibility_of($property),
        'type' => $property->hasType() ? type_text($property->getType()) : null,
        'default' => $default === null ? null : base64_encode($default),
        'static' => $property->isStatic(),
        'promoted' => PHP_VERSION_ID >= 80000 && $property->isPromoted(),
        'virtual' => $modern && $property->isVirtual(),
        'owner_sets' => $modern ? $property->isPrivateSet() : PHP_VERSION_ID >= 80100 && $property->isReadOnly(),
        'hooks' => $modern ? array_map(__NAMESPACE__.'\describe_method', $property->getHooks()) : [],
    ]);
}

function describe_method(\ReflectionMethod $method): array
{
    return array_filter([
        'name' => $method->name,
        'owner' => $method->class,
        'visibility' => visibility_of($method),
        'static' => $method->isStatic(),
        'parameters' => array_map(__NAMESPACE__.'\describe_parameter', $method->getParameters()),
        'end' => $method->getEndLine(),
    ]) + describe_place($method);
}

function describe_parameter(\ReflectionParameter $parameter): array
{
    $default = null;
    // Evaluating `= new Thing` would run a constructor.
    if ($parameter->getDeclaringFunction()->name === '__construct'
        && $parameter->isDefaultValueAvailable()
        && ! preg_match('/\bnew |\bfunction\b|\.\.\.\)/', (string) $parameter)) {
        try {
            $default = base64_encode(serialize($parameter->getDefaultValue()));
        } catch (\Throwable $error) {
            // It names a constant that is gone, which matters only when the constructor runs.
        }
    }
    $contextual = 'Illuminate\Contracts\Container\ContextualAttribute';

    return array_filter([
        'name' => $parameter->name,
        'type' => $parameter->hasType() ? type_text($parameter->getType()) : null,
        'service' => \Illuminate\Container\Util::getParameterClassName($parameter),
        'optional' => $parameter->isOptional(),
        'variadic' => $parameter->isVariadic(),
        'supplied' => PHP_VERSION_ID >= 80000 && interface_exists($contextual)
            && $parameter->getAttributes($contextual, \ReflectionAttribute::IS_INSTANCEOF),
        'default' => $default,
    ]);
}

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
        'table' => (string) ($table ?? \Illuminate\Support\Str::snake(\Illuminate\Support\Str::pluralStudly($class->getShortName()))),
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
    for ($level = $class; PHP_VERSION_ID >= 80000 && $level; $level = $level->getParentClass()) {
        $increments = $increments && ! $level->getAttributes('Illuminate\Database\Eloquent\Attributes\WithoutIncrementing');
    }

    return $increments && in_array($type, ['int', 'integer'], true) && ! key_type_is_computed($class) ? 'int' : '';
}

/** Whether a parent, a trait or the class has code that may overrule the declared type of the key. */
function key_type_is_computed(\ReflectionClass $class): bool
{
    $overrules = '/function\s+get(Key|KeyType|Incrementing)\s*\(|->\s*((keyType|incrementing)\s*=[^=]|set(KeyType|Incrementing)\b)/i';
    foreach ([$class->name, ...array_values(class_parents($class->name) + class_uses_recursive($class->name))] as $name) {
        $file = (new \ReflectionClass($name))->getFileName();
        if ($name !== 'Illuminate\Database\Eloquent\Model' && is_file($file) && preg_match($overrules, file_get_contents($file))) {
            return true;
        }
    }

    return false;
}

/** Where a class or method is written. Paths are relative, so that releases compare. */
function describe_place($reflected): array
{
    if (! $file = $reflected->getFileName()) {
        return ['vendor' => true];
    }
    $path = release_path($file);

    return [
        'file' => $path,
        'line' => $reflected->getStartLine(),
        'vendor' => $path[0] === '/' || strpos($path, 'vendor/') === 0,
    ];
}

function release_path(string $file): string
{
    static $base;
    $base = $base ?? realpath(base_path()).'/';

    return strpos($file, $base) === 0 ? substr($file, strlen($base)) : $file;
}

function file_digest(string $file): string
{
    static $digests = [];

    return $digests[$file] = $digests[$file] ?? (is_file($file) ? sha1_file($file) : $file);
}

function visibility_of($member): ?string
{
    return $member->isPrivate() ? 'private' : ($member->isProtected() ? 'protected' : null);
}

function type_text(\ReflectionType $type): string
{
    return PHP_VERSION_ID >= 80000 ? (string) $type : ($type->allowsNull() ? '?' : '').$type->getName();
}

/** An argument of the nearest such attribute on a class or its parents, without instantiating it. */
function attribute_argument(\ReflectionClass $class, string $attribute, string $name, int $position = 0)
{
    for (; PHP_VERSION_ID >= 80000 && $class; $class = $class->getParentClass()) {
        foreach ($class->getAttributes($attribute) as $found) {
            return $found->getArguments()[$name] ?? $found->getArguments()[$position] ?? null;
        }
    }

    return null;
}

/** A property of any visibility, of an object or a class; null if this Laravel has none. */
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

function about_source(string $path): string
{
    return base64_encode(file_get_contents($path[0] === '/' ? $path : base_path($path)));
}

function about_function(string $name): bool
{
    return function_exists($name);
}
