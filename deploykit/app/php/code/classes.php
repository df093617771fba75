<?php

// Describing a class and its members.

namespace Deploykit\Probe;

use Illuminate\Container\Util;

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
    if (
        $parameter->getDeclaringFunction()->name === '__construct'
        && $parameter->isDefaultValueAvailable()
        && ! preg_match('/\bnew |\bfunction\b|\.\.\.\)/', (string) $parameter)
    ) {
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
        'service' => Util::getParameterClassName($parameter),
        'optional' => $parameter->isOptional(),
        'variadic' => $parameter->isVariadic(),
        'supplied' => PHP_VERSION_ID >= 80000 && interface_exists($contextual)
            && $parameter->getAttributes($contextual, \ReflectionAttribute::IS_INSTANCEOF),
        'default' => $default,
    ]);
}

function describe_closure(\Closure $closure): array
{
    $function = new \ReflectionFunction($closure);
    $scope = $function->getClosureScopeClass();

    return ['name' => '{closure}', 'owner' => $scope ? $scope->name : '', 'end' => (int) $function->getEndLine()]
        + describe_place($function);
}

/** Where a class or method is written. Paths are relative, so that releases compare. */
function describe_place(\Reflector $reflected): array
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

function visibility_of(\Reflector $member): ?string
{
    return $member->isPrivate() ? 'private' : ($member->isProtected() ? 'protected' : null);
}

function type_text(\ReflectionType $type): string
{
    return PHP_VERSION_ID >= 80000 ? (string) $type : ($type->allowsNull() ? '?' : '').$type->getName();
}

/**
 * An argument of the nearest such attribute on a class or its parents, without instantiating it.
 *
 * @return mixed
 */
function attribute_argument(\ReflectionClass $class, string $attribute, string $name, int $position = 0)
{
    for (; PHP_VERSION_ID >= 80000 && $class; $class = $class->getParentClass()) {
        foreach ($class->getAttributes($attribute) as $found) {
            return $found->getArguments()[$name] ?? $found->getArguments()[$position] ?? null;
        }
    }

    return null;
}
