<?php

// Takes the place of vendor/autoload.php in a copy of the app. What Composer noted of the packages
// holds. What it noted of the app gives way to autoload.json, which is about this copy.

return (function (): object {
    $app = dirname(__DIR__);
    $plan = json_decode(file_get_contents(__DIR__.'/autoload.json'), true);
    $noted = fn ($name) => is_file(__DIR__."/composer/$name.php") ? require __DIR__."/composer/$name.php" : [];
    $inApp = fn ($paths) => array_map(fn ($path) => "$app/$path", (array) $paths);
    $ofPackages = fn ($paths) => array_filter($paths, fn ($path) => strpos($path, __DIR__.'/') === 0);

    require_once __DIR__.'/composer/ClassLoader.php';
    $loader = new Composer\Autoload\ClassLoader(__DIR__);
    $kinds = ['psr4' => ['autoload_psr4', 'addPsr4'], 'psr0' => ['autoload_namespaces', 'add']];
    foreach ($kinds as $kind => [$name, $add]) {
        foreach ($plan[$kind] as $prefix => $paths) {
            $loader->$add($prefix, $inApp($paths));
        }
        foreach ($noted($name) as $prefix => $paths) {
            $loader->$add($prefix, in_array($prefix, $plan['stalePrefixes'], true) ? $ofPackages($paths) : $paths);
        }
    }
    $loader->addClassMap($plan['classes'] + array_filter($ofPackages($noted('autoload_classmap')), 'is_file'));
    $loader->register(true);

    set_include_path(implode(PATH_SEPARATOR, [...$noted('include_paths'), get_include_path()]));
    $stale = array_map('realpath', $inApp($plan['staleFiles']));
    $isCurrent = fn ($file) => is_file($file) && ! in_array(realpath($file), $stale, true);
    $others = array_filter($noted('autoload_files'), $isCurrent);
    foreach ([...array_values($others), ...$inApp($plan['files'])] as $file) {
        (static fn () => require_once $file)();
    }

    return $loader;
})();
