<?php

// Artisan commands, found without building those that need not be built.

namespace Deploykit\Probe;

use Illuminate\Console\Application;
use Illuminate\Console\Parser;
use Illuminate\Events\Dispatcher;
use Illuminate\Foundation\Console\ClosureCommand;
use Symfony\Component\Console\Command\Command;

function about_command(string $name): ?array
{
    static $artisan;
    $artisan ??= artisan_that_builds_nothing();
    $registered = property_of(app('Illuminate\Contracts\Console\Kernel'), 'commands') ?? [];
    $unnamed = [];
    foreach (array_reverse(array_merge($artisan->classes, $registered)) as $class) {
        [$names, $signature] = declared_command($class);
        if ($class === $name || in_array($name, $names, true)) {
            return $signature
                ? describe_command($artisan, $class, $signature[1], $signature[2])
                : describe_built_command($artisan, app($class));
        }
        if (! $names) {
            $unnamed[] = $class;
        }
    }
    // Only building these tells their names.
    foreach ($artisan->has($name) ? [] : $unnamed as $class) {
        if (($command = app($class))->getName() === $name) {
            return describe_built_command($artisan, $command);
        }
    }

    return $artisan->has($name) ? describe_built_command($artisan, $artisan->get($name)) : null;
}

/** Artisan builds every command as it starts. This one only notes their classes. */
function artisan_that_builds_nothing(): Application
{
    return new class (app(), new Dispatcher(), '') extends Application {
        public array $classes = [];

        /**
         * @param Command|string $command
         * @return Command|null
         */
        public function resolve($command)
        {
            if (! is_string($command)) {
                return parent::resolve($command);
            }
            $this->classes[] = $command;

            return null;
        }
    };
}

/** The names and the parsed signature that a command's class declares. */
function declared_command(string $name): array
{
    if (! $class = reflect_class($name)) {
        return [[], null];
    }
    $defaults = $class->getDefaultProperties();
    $attributes = 'Illuminate\Console\Attributes\\';
    $symfony = 'Symfony\Component\Console\Attribute\AsCommand';
    $text = attribute_argument($class, $attributes.'Signature', 'signature') ?? $defaults['signature'] ?? null;
    $signature = $text ? Parser::parse($text) : null;
    $own = $signature[0] ?? $defaults['name'] ?? attribute_argument($class, $symfony, 'name');

    return [array_merge(
        $own ? explode('|', $own) : [],
        (array) ($defaults['aliases'] ?? []),
        (array) attribute_argument($class, $attributes.'Signature', 'aliases', 1),
        (array) attribute_argument($class, $attributes.'Aliases', 'aliases'),
        (array) attribute_argument($class, $symfony, 'aliases', 2)
    ), $signature];
}

function describe_built_command(Application $artisan, Command $command): array
{
    $definition = $command->getDefinition();
    $class = $command instanceof ClosureCommand ? null : get_class($command);

    return describe_command($artisan, $class, $definition->getArguments(), $definition->getOptions());
}

function describe_command(Application $artisan, ?string $class, array $positional, array $options): array
{
    $described = ['handler' => $class, 'arguments' => [], 'options' => []];
    foreach ($positional as $argument) {
        $described['arguments'][] = [
            'name' => $argument->getName(), 'required' => $argument->isRequired(), 'many' => $argument->isArray(),
        ];
    }
    if ($class && is_a($class, 'Illuminate\Contracts\Console\Isolatable', true)) {
        $described['options'][] = ['name' => '--isolated'];
    }
    foreach (array_merge(array_values($options), array_values($artisan->getDefinition()->getOptions())) as $option) {
        $names = array_merge(
            ['--'.$option->getName()],
            $option->isNegatable() ? ['--no-'.$option->getName()] : [],
            preg_filter('/^./', '-$0', explode('|', (string) $option->getShortcut()))
        );
        foreach ($names as $name) {
            $described['options'][] = [
                'name' => $name, 'required' => $option->isValueRequired(), 'takes_value' => $option->acceptValue(),
            ];
        }
    }

    return $described;
}
