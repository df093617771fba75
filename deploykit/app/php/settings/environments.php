<?php

// The variables that workers get from their process manager. No value leaves the host.

namespace Deploykit\Probe;

/** Before the app boots, so that it sees what a worker saw. The file is one of `keep_environments`. */
function adopt_environment(string $file): void
{
    if (! $file) {
        return;
    }
    // PHP itself would look for the name that the file no longer has.
    foreach (unserialize(output_of(['cat', $file]), ['allowed_classes' => false]) as $name => $value) {
        putenv("$name=$value");
        $_ENV[$name] = $_SERVER[$name] = $value;
    }
}

function nameless_file(string $text): array
{
    $handle = tmpfile();
    $name = realpath(stream_get_meta_data($handle)['uri']);
    $links = array_filter(glob('/proc/'.getmypid().'/fd/*'), fn ($link) => @readlink($link) === $name);
    unlink($name);
    fwrite($handle, $text);

    return ['handle' => $handle, 'path' => current($links)];
}

/** The variables that lines of NAME=value set. */
function assigned(array $lines): array
{
    $pairs = array_map(fn ($line) => explode('=', $line, 2), preg_grep('/^[A-Za-z_]\w*=/', $lines));

    return array_column($pairs, 1, 0);
}

/** For a process whose own variables only its user may read. */
function launch_environment(array $launch): array
{
    return isset($launch['unit']) ? unit_environment($launch['unit']) : supervisor_environment($launch['program']);
}

function supervisor_environment(string $program): array
{
    $files = ['/etc/supervisord.conf', '/etc/supervisor/supervisord.conf'];
    foreach ($files as $main) {
        foreach (preg_split('/\s+/', ini_value([$main], 'include', 'files'), -1, PREG_SPLIT_NO_EMPTY) as $pattern) {
            $pattern = str_replace('%(here)s', dirname($main), $pattern);
            $files = array_merge($files, glob($pattern[0] === '/' ? $pattern : dirname($main)."/$pattern") ?: []);
        }
    }
    $text = ini_value($files, 'supervisord', 'environment')
        .','.ini_value($files, "program:$program", 'environment');
    preg_match_all('/(\w+)\s*=\s*(?|"([^"]*)"|\'([^\']*)\'|([^,\s]*))/', str_replace('%%', '%', $text), $pairs);

    return array_combine($pairs[1], $pairs[2]);
}

/** As Supervisor reads it: a deeper line continues a value, and ; or # starts a comment. */
function ini_value(array $files, string $section, string $key): string
{
    $texts = array_map(fn ($file) => (string) @file_get_contents($file), $files);
    $text = preg_replace('/(^|[ \t])[;#].*/m', '', implode("\n", $texts));
    preg_match('/^[ \t]*\['.preg_quote($section, '/').'\](.*?)(?=^[ \t]*\[|\z)/ms', $text, $body);
    preg_match("/^([ \\t]*)$key\\s*[=:](.*(?:\\n(?:\\1[ \\t].*|\\r?$))*)/mi", $body[1] ?? '', $value);

    return trim($value[2] ?? '');
}

function unit_environment(string $unit): array
{
    $shown = output_of(['timeout', '5', 'systemctl', 'show', '-p', 'Environment,EnvironmentFiles', '--', $unit]);
    preg_match('/^Environment=(.*)$/m', $shown, $inline);
    preg_match_all('/(?|"((?:[^"\\\\]|\\\\.)*)"|(\S+))/', $inline[1] ?? '', $words);
    $variables = assigned(array_map('stripcslashes', $words[1]));
    preg_match_all('/^EnvironmentFiles=(.*) \(/m', $shown, $files);
    foreach ($files[1] as $file) {
        $quoted = assigned(@file($file, FILE_IGNORE_NEW_LINES) ?: []);
        $variables = array_map(fn ($value) => trim($value, "\"' \r"), $quoted) + $variables;
    }

    return $variables;
}

function output_of(array $argv): string
{
    $process = proc_open($argv, [1 => ['pipe', 'w'], 2 => ['null']], $pipes);
    $output = stream_get_contents($pipes[1]);
    proc_close($process);

    return $output;
}
