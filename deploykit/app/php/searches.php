<?php

// Searches of a release's files. Nothing is loaded.

namespace Deploykit\Probe;

/** Each line that matches, as [file, line number, text]. */
function matching_lines(array $arguments): array
{
    $folders = array_map('base_path', array_merge(['resources/views', 'routes'], $arguments['folders']));
    $pattern = "\x01{$arguments['pattern']}\x01";
    $files = iterator_to_array(own_files_matching($folders, $pattern.'m'));
    $files[base_path('bootstrap/app.php')] = file_get_contents(base_path('bootstrap/app.php'));
    $found = [];
    foreach ($files as $path => $text) {
        foreach (preg_grep($pattern, explode("\n", $text)) ?: [] as $index => $line) {
            $found[] = [release_path(realpath($path)), $index + 1, $line];
        }
    }

    return $found;
}

function own_files_matching(array $folders, string $pattern): \Generator
{
    foreach (own_files($folders) as $path => $text) {
        if (preg_match($pattern, $text)) {
            yield $path => $text;
        }
    }
}

/** The file of each class and enum, by name. */
function declared_classes(array $arguments): object
{
    $declaration = '/(?:^|[;\]{]|<\?php)\h*(?:(?:final|abstract|readonly)\s+)*(?:class|enum|interface)\s+(\w+)/m';
    $found = [];
    foreach (own_files(array_map('base_path', $arguments['folders'])) as $path => $text) {
        $namespace = preg_match('/\bnamespace\s+([\w\\\\]+)\s*[;{]/', $text, $in) ? $in[1].'\\' : '';
        preg_match_all($declaration, $text, $declared);
        foreach ($declared[1] as $name) {
            $found[$namespace.$name] = release_path($path);
        }
    }

    return (object) $found;
}

function file_sources(array $arguments): array
{
    return array_map(__NAMESPACE__.'\about_source', $arguments['paths']);
}
