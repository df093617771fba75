<?php

// What a booted app has registered: bindings, listeners, channels and views.

namespace Deploykit\Probe;

use Illuminate\Database\Eloquent\Relations\Relation;
use Illuminate\Support\Arr;
use Illuminate\Support\Str;

function about_app(): array
{
    $mapped = property_of('Illuminate\Contracts\Database\ModelIdentifier', 'useMorphMap');
    $bus = app('Illuminate\Contracts\Bus\Dispatcher');
    $handlers = property_of($bus, 'handlers') ?? [];
    $limiter = 'Illuminate\Cache\RateLimiter';
    $limiters = app()->resolved($limiter) ? property_of(app($limiter), 'limiters') ?? [] : [];
    $names = function (string $key) {
        return array_map('strval', array_keys((array) config($key)));
    };

    return [
        'laravel' => (int) app()->version(),
        'databases' => $names('database.connections'),
        'mailers' => $names('mail.mailers'),
        'queues' => $names('queue.connections'),
        'morph_map' => (object) ($mapped ? Relation::morphMap() : []),
        'handlers' => (object) array_filter($handlers, 'is_string'),
        'bound_methods' => array_keys(property_of(app(), 'methodBindings') ?? []),
        'listeners' => array_values(preg_replace('/@.*/', '', array_filter(
            Arr::flatten(property_of(app('events'), 'listeners') ?? []),
            'is_string'
        ))),
        'pipes' => array_values(array_filter(array_map(function ($pipe) {
            return is_object($pipe) ? get_class($pipe) : $pipe;
        }, property_of($bus, 'pipes') ?? []), 'is_string')),
        'limiters' => array_values(array_map(__NAMESPACE__.'\describe_closure', $limiters)),
    ];
}

/** How the container would make a class. */
function about_recipe(string $name): array
{
    $abstract = app()->getAlias($name);
    if (app()->bound($abstract)) {
        // bind(A::class, B::class) is kept as a closure of the container's own around B.
        $factory = app()->getBindings()[$abstract]['concrete'] ?? null;
        $closure = $factory instanceof \Closure ? new \ReflectionFunction($factory) : null;
        $scope = $closure ? $closure->getClosureScopeClass() : null;
        $concrete = $scope && $scope->name === 'Illuminate\Container\Container'
            ? ($closure->getStaticVariables()['concrete'] ?? null) : null;
        if (! is_string($concrete) || isset(property_of(app(), 'instances')[$abstract])) {
            return ['bound' => true];
        }
        if ($concrete !== $abstract) {
            return ['concrete' => $concrete];
        }
    }
    if (! $class = reflect_class($abstract)) {
        return ['exists' => false];
    }
    foreach (PHP_VERSION_ID >= 80000 ? $class->getAttributes() : [] as $attribute) {
        if (strpos($attribute->getName(), 'Illuminate\Container\Attributes\Bind') === 0) {
            return ['bound' => true];
        }
    }
    if (is_a($class->name, 'Illuminate\Contracts\Container\SelfBuilding', true)) {
        return ['bound' => true];
    }
    $contextual = app()->contextual[$class->name] ?? [];
    $parameters = [];
    foreach ($class->getConstructor() ? $class->getConstructor()->getParameters() : [] as $parameter) {
        $described = describe_parameter($parameter);
        $key = isset($described['service']) ? app()->getAlias($described['service']) : '$'.$parameter->name;
        $parameters[] = (isset($contextual[$key]) ? ['supplied' => true] : []) + $described;
    }

    return ['exists' => true, 'instantiable' => $class->isInstantiable(), 'parameters' => $parameters];
}

/**
 * The recipes that one leads to, each once in this process.
 *
 * @param mixed $recipe
 */
function recipes_behind(string $topic, $recipe): array
{
    static $sent = [];
    $found = [];
    $waiting = $topic === 'recipe' && $recipe ? [$recipe] : [];
    while ($recipe = array_pop($waiting)) {
        $names = array_merge((array) ($recipe['concrete'] ?? []), array_column($recipe['parameters'] ?? [], 'service'));
        foreach ($names as $name) {
            if (! isset($sent[$name])) {
                $sent[$name] = true;
                try {
                    $waiting[] = $found[$name] = about_recipe($name);
                } catch (\Throwable $error) {
                    // It is reported if it is ever asked for by name.
                }
            }
        }
    }

    return $found;
}

function about_channel(string $name): bool
{
    $manager = app('Illuminate\Notifications\ChannelManager');

    return isset(property_of($manager, 'customCreators')[$name])
        || method_exists($manager, 'create'.Str::studly($name).'Driver');
}

function about_views(): array
{
    $finder = app('view')->getFinder();
    $extension = '~\.(?:'.implode('|', array_map('preg_quote', $finder->getExtensions())).')$~';
    $names = [];
    foreach (['' => $finder->getPaths()] + $finder->getHints() as $package => $folders) {
        foreach (array_filter($folders, 'is_dir') as $folder) {
            $files = array_map(fn ($it) => $it->getRelativePathname(), app('files')->allFiles($folder));
            foreach (preg_grep($extension, $files) as $file) {
                $names[] = ($package ? "$package::" : '').strtr(preg_replace($extension, '', $file), '/', '.');
            }
        }
    }

    return $names;
}

function about_view(string $name): ?string
{
    $finder = app('view')->getFinder();
    try {
        return base64_encode(file_get_contents($finder->find($name)));
    } catch (\InvalidArgumentException $error) {
        return null;
    }
}
