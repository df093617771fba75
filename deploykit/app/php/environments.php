<?php

// The variables that workers get from their process manager. No value leaves the host.

namespace Deploykit\Probe;

/** Keeps each different set in a file with no name, which lasts as long as this probe. */
function keep_environments(array $arguments): array
{
    static $open = [];
    $kept = [];
    foreach ($arguments['workers'] as $worker) {
        $own = @file_get_contents("/proc/{$worker['pid']}/environ");
        $sets = $own ? [assigned(explode("\0", $own))] : array_map(__NAMESPACE__.'\launch_environment', $worker['launches']);
        foreach ($sets as $set) {
            $set = array_diff_key($set, array_flip(preg_grep("~^(?:{$arguments['ignored']})$~", array_keys($set))));
            ksort($set);
            $text = serialize($set);
            $kept[$text]['file'] = $set ? ($open[$text] ??= nameless_file($text))['path'] : '';
            $kept[$text]['pids'][] = $worker['pid'];
        }
    }

    return array_values($kept);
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

function assigned(array $lines): array
{
    return array_column(array_map(fn ($line) => explode('=', $line, 2), preg_grep('/^[A-Za-z_]\w*=/', $lines)), 1, 0);
}

/** For a process whose own variables only its user may read. */
function launch_environment(array $launch): array
{
    if (isset($launch['unit'])) {
        return unit_environment($launch['unit']);
    }
    $files = ['/etc/supervisord.conf', '/etc/supervisor/supervisord.conf'];
    foreach ($files as $main) {
        foreach (preg_split('/\s+/', ini_value([$main], 'include', 'files'), -1, PREG_SPLIT_NO_EMPTY) as $pattern) {
            $pattern = str_replace('%(here)s', dirname($main), $pattern);
            $files = array_merge($files, glob($pattern[0] === '/' ? $pattern : dirname($main)."/$pattern") ?: []);
        }
    }
    $text = ini_value($files, 'supervisord', 'environment').','.ini_value($files, "program:{$launch['program']}", 'environment');
    preg_match_all('/(\w+)\s*=\s*(?|"([^"]*)"|\'([^\']*)\'|([^,\s]*))/', str_replace('%%', '%', $text), $pairs);

    return array_combine($pairs[1], $pairs[2]);
}

/** As Supervisor reads it: a deeper line continues a value, and ; or # starts a comment. */
function ini_value(array $files, string $section, string $key): string
{
    $text = preg_replace('/(^|[ \t])[;#].*/m', '', implode("\n", array_map(fn ($file) => (string) @file_get_contents($file), $files)));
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
        $variables = array_map(fn ($value) => trim($value, "\"' \r"), assigned(@file($file, FILE_IGNORE_NEW_LINES) ?: [])) + $variables;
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

/** Enough to tell where the jobs are. */
function settings_without_secrets(): array
{
    $place = fn (?array $server) => $server ? array_intersect_key($server, array_flip(['host', 'port', 'database', 'prefix', 'cluster'])) : null;
    $settings = ['cache' => ['name' => '', 'driver' => 'null', 'prefix' => '']] + settings();
    $settings['connections'] = array_map(fn ($it) => ['redis' => $place($it['redis'] ?? null)] + $it, $settings['connections']);

    return $settings;
}

// This runs before the app boots, which then sees what the worker saw. PHP itself would look for
// the name that the file no longer has.
(static function ($file): void {
    foreach ($file ? unserialize(output_of(['cat', $file]), ['allowed_classes' => false]) : [] as $name => $value) {
        putenv("$name=$value");
        $_ENV[$name] = $_SERVER[$name] = $value;
    }
})(getenv('DEPLOYKIT_ENVIRONMENT'));
