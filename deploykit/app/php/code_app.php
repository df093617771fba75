<?php

// Facts about what a booted app has registered: bindings, commands, views, configuration.

namespace Deploykit\Probe;

function about_app(): array
{
    $mapped = property_of('Illuminate\Contracts\Database\ModelIdentifier', 'useMorphMap');
    $bus = app('Illuminate\Contracts\Bus\Dispatcher');
    $handlers = property_of($bus, 'handlers') ?? [];
    $limiter = 'Illuminate\Cache\RateLimiter';
    $limiters = app()->resolved($limiter) ? property_of(app($limiter), 'limiters') ?? [] : [];
    $names = function (string $key) {
        return array_map('strval', array_keys(config($key) ?? []));
    };

    return [
        'laravel' => (int) app()->version(),
        'databases' => $names('database.connections'),
        'mailers' => $names('mail.mailers'),
        'queues' => $names('queue.connections'),
        'morph_map' => (object) ($mapped ? \Illuminate\Database\Eloquent\Relations\Relation::morphMap() : []),
        'handlers' => (object) array_filter($handlers, 'is_string'),
        'bound_methods' => array_keys(property_of(app(), 'methodBindings') ?? []),
        'listeners' => array_values(preg_replace('/@.*/', '', array_filter(
            \Illuminate\Support\Arr::flatten(property_of(app('events'), 'listeners') ?? []), 'is_string'
        ))),
        'pipes' => array_values(array_filter(array_map(function ($pipe) {
            return is_object($pipe) ? get_class($pipe) : $pipe;
        }, property_of($bus, 'pipes') ?? []), 'is_string')),
        'limiters' => array_values(array_map(__NAMESPACE__.'\describe_closure', $limiters)),
    ];
}

function describe_closure(\Closure $closure): array
{
    $function = new \ReflectionFunction($closure);
    $scope = $function->getClosureScopeClass();

    return ['name' => '{closure}', 'owner' => $scope ? $scope->name : '', 'end' => (int) $function->getEndLine()]
        + describe_place($function);
}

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

/** The recipes that one leads to, each once in this process. */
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
        || method_exists($manager, 'create'.\Illuminate\Support\Str::studly($name).'Driver');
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

function about_command(string $name): ?array
{
    static $artisan;
    // Artisan builds every command as it starts. This one only notes their classes.
    $artisan = $artisan ?? new class(app(), new \Illuminate\Events\Dispatcher, '') extends \Illuminate\Console\Application
    {
        public $classes = [];

        public function resolve($command)
        {
            if (! is_string($command)) {
                return parent::resolve($command);
            }
            $this->classes[] = $command;

            return null;
        }
    };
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
    $signature = $text ? \Illuminate\Console\Parser::parse($text) : null;
    $own = $signature[0] ?? $defaults['name'] ?? attribute_argument($class, $symfony, 'name');

    return [array_merge(
        $own ? explode('|', $own) : [],
        (array) ($defaults['aliases'] ?? []),
        (array) attribute_argument($class, $attributes.'Signature', 'aliases', 1),
        (array) attribute_argument($class, $attributes.'Aliases', 'aliases'),
        (array) attribute_argument($class, $symfony, 'aliases', 2)
    ), $signature];
}

function describe_built_command($artisan, $command): array
{
    $definition = $command->getDefinition();
    $class = $command instanceof \Illuminate\Foundation\Console\ClosureCommand ? null : get_class($command);

    return describe_command($artisan, $class, $definition->getArguments(), $definition->getOptions());
}

function describe_command($artisan, ?string $class, array $arguments, array $options): array
{
    $described = ['handler' => $class, 'arguments' => [], 'options' => []];
    foreach ($arguments as $argument) {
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

/** The app's own PHP files: what its composer.json autoloads, and any further folders. */
function own_files(array $folders = []): \Generator
{
    $autoloaded = [composer_autoload('psr-4'), composer_autoload('classmap')];
    $roots = array_map('base_path', \Illuminate\Support\Arr::flatten($autoloaded));
    $roots = array_filter(array_map('realpath', array_merge([app_path()], $roots, $folders)));
    foreach (array_filter(array_unique($roots), 'is_dir') as $root) {
        $entries = new \RecursiveCallbackFilterIterator(
            new \RecursiveDirectoryIterator($root, \FilesystemIterator::SKIP_DOTS),
            function ($entry) {
                return ! in_array($entry->getFilename(), ['vendor', 'node_modules', 'storage', '.git'], true);
            }
        );
        $flags = \RecursiveIteratorIterator::CATCH_GET_CHILD;
        foreach (new \RecursiveIteratorIterator($entries, \RecursiveIteratorIterator::LEAVES_ONLY, $flags) as $file) {
            if ($file->getExtension() === 'php' && $file->isReadable()) {
                yield $file->getPathname() => file_get_contents($file->getPathname());
            }
        }
    }
}

function about_mention(string $pattern): bool
{
    $folders = array_merge(config('view.paths') ?? [], [base_path('routes'), database_path('migrations')]);
    foreach (own_files($folders) as $text) {
        if (may_match($pattern, $text)) {
            return true;
        }
    }

    return false;
}

/** As [path, text]. */
function about_matches(string $pattern): array
{
    $found = [];
    foreach (own_files([base_path('routes')]) as $path => $text) {
        may_match($pattern, $text) && $found[] = [release_path($path), base64_encode($text)];
    }

    return $found;
}

/** True also if PCRE gives up, which by default it does after one pass over a megabyte. */
function may_match(string $pattern, string $text): bool
{
    $limit = ini_set('pcre.backtrack_limit', (string) (1_000_000 + 20 * strlen($text)));
    $matches = preg_match("~{$pattern}~", $text) !== 0;
    ini_set('pcre.backtrack_limit', $limit);

    return $matches;
}

/** Found in the text, because loading every class of a large app is slow and can be fatal. */
function about_queueables(): array
{
    $sign = '/Should(Queue|Broadcast)|Queueable|InteractsWithQueue|Mailable|\$job\s*\??->|\$next\(\$job/';
    $declaration = '/(?:^|[;\]]|<\?php)\h*(?:(?:final|abstract|readonly)\s+)*(?:class|interface)\s+(\w+)([^{]*)/mi';
    $found = $others = [];
    foreach (own_files() as $path => $text) {
        if (preg_match($declaration, $text, $declared)) {
            $namespace = preg_match('/\bnamespace\s+([\w\\\\]+)\s*[;{]/', $text, $in) ? $in[1].'\\' : '';
            if (preg_match($sign, $text) || preg_match('~/(Jobs|Listeners|Mail|Notifications)/~', release_path($path))) {
                $found[$namespace.$declared[1]] = $declared[1];
            } else {
                $others[$namespace.$declared[1]] = [$declared[1], preg_split('/\W+/', $declared[2])];
            }
        }
    }
    do {
        $before = count($found);
        $short = array_flip($found);
        foreach ($others as $name => [$own, $inherited]) {
            if (array_intersect_key(array_flip($inherited), $short)) {
                $found[$name] = $own;
            }
        }
    } while (count($found) > $before);

    return array_keys($found);
}
