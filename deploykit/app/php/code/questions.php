<?php

// Facts about a release's code. Classes are loaded and reflected, never instantiated.

namespace Deploykit\Probe;

/** Answers many [topic, name] questions at once. The function `about_<topic>` answers each. */
function code(array $questions): array
{
    return with_methods(code_rows($questions));
}

/**
 * As `code` answers: about the classes that can be queued, and those that they lead to. An audit is
 * sure to ask for these, which would otherwise cost a round trip a level.
 */
function code_ahead(bool $sources): array
{
    $found = $asked = [];
    $questions = [['app', ''], ['queueables', '']];
    while ($questions) {
        $rows = code_rows($questions);
        $found = array_merge($found, $rows);
        $questions = [];
        foreach ($rows as [$topic, , $answer]) {
            foreach (questions_behind($topic, $answer, $sources) as $question) {
                if (! isset($asked[$key = implode(' ', $question)])) {
                    $questions[] = $asked[$key] = $question;
                }
            }
        }
    }

    return with_methods($found);
}

/** Each line that matches, as [file, line number, text]. */
function matching_lines(string $pattern, array $folders): array
{
    $folders = array_map('base_path', array_merge(['resources/views', 'routes'], $folders));
    $pattern = "\x01{$pattern}\x01";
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

/** The file of each class and enum, by name. */
function declared_classes(array $folders): object
{
    $declaration = '/(?:^|[;\]{]|<\?php)\h*(?:(?:final|abstract|readonly)\s+)*(?:class|enum|interface)\s+(\w+)/m';
    $found = [];
    foreach (own_files(array_map('base_path', $folders)) as $path => $text) {
        $namespace = namespace_in($text);
        preg_match_all($declaration, $text, $declared);
        foreach ($declared[1] as $name) {
            $found[$namespace.$name] = release_path($path);
        }
    }

    return (object) $found;
}

function file_sources(array $paths): array
{
    return array_map(__NAMESPACE__.'\about_source', $paths);
}
