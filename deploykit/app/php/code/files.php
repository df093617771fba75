<?php

// Reading and searching a release's files. Nothing is loaded.

namespace Deploykit\Probe;

use Illuminate\Support\Arr;

function release_path(string $file): string
{
    static $base;
    $base ??= realpath(base_path()).'/';

    return strpos($file, $base) === 0 ? substr($file, strlen($base)) : $file;
}

function file_digest(string $file): string
{
    static $digests = [];

    return $digests[$file] ??= is_file($file) ? sha1_file($file) : $file;
}

function about_source(string $path): string
{
    return base64_encode(file_get_contents($path[0] === '/' ? $path : base_path($path)));
}

/** The app's own PHP files: what its composer.json autoloads, and any further folders. */
function own_files(array $folders = []): \Generator
{
    $autoloaded = [composer_autoload('psr-4'), composer_autoload('classmap')];
    $roots = array_map('base_path', Arr::flatten($autoloaded));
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

function own_files_matching(array $folders, string $pattern): \Generator
{
    foreach (own_files($folders) as $path => $text) {
        if (preg_match($pattern, $text)) {
            yield $path => $text;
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
        if (may_match($pattern, $text)) {
            $found[] = [release_path($path), base64_encode($text)];
        }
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
    $queuing = '/(\w+)::(?:dispatch(?:If|Unless)?|make(?:Unique)?Job|withChain)\s*\(/';
    $declaration = '/(?:^|[;\]]|<\?php)\h*(?:(?:final|abstract|readonly)\s+)*(?:class|interface)\s+(\w+)([^{]*)/mi';
    $usualFolders = '~/(Jobs|Listeners|Mail|Notifications)/~';
    $found = $others = $queued = [];
    foreach (own_files([base_path('routes')]) as $path => $text) {
        preg_match_all($queuing, $text, $calls);
        $queued += array_flip($calls[1]);
        if (preg_match($declaration, $text, $declared)) {
            $namespace = namespace_in($text);
            $queued += array_intersect($calls[1], ['self', 'static']) ? [$declared[1] => true] : [];
            if (preg_match($sign, $text) || preg_match($usualFolders, release_path($path))) {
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
            if (isset($queued[$own]) || array_intersect_key(array_flip($inherited), $short)) {
                $found[$name] = $own;
            }
        }
    } while (count($found) > $before);

    return array_keys($found);
}

/** With its last backslash, so that a class's name can follow. */
function namespace_in(string $text): string
{
    return preg_match('/\bnamespace\s+([\w\\\\]+)\s*[;{]/', $text, $declared) ? $declared[1].'\\' : '';
}
