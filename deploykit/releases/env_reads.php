<?php

// Lists what a release's own PHP and Blade files read from the environment: a line for each read,
// with the way, the name (empty if it is computed) and the file.

// Not Blade's @env, nor env(safe-area-inset-top) in CSS.
const READS = <<<'REGEX'
    ~(?<![\w$])(?<!->|::|function\ )(?!(?<=@)env)
      (?| (env|getenv|Env::get\w*) \s*\( (?!\s*[a-z]+-) | \$(_ENV|_SERVER)\b \s*\[? )
      \s* (?:\w+:\s*)? (?:['"](\w+)['"] \s*[,)\]])?
    ~xi
    REGEX;
const OTHERS = ['vendor', 'storage', 'tests', 'config', 'bootstrap/cache'];

function visit(string $prefix): void
{
    foreach (@scandir($prefix ?: '.') ?: [] as $name) {
        $path = $prefix.$name;
        if ($name[0] === '.' || $name === 'node_modules' || in_array($path, OTHERS, true)) {
            continue;
        }
        if (is_dir($path)) {
            if (! is_link($path)) {
                visit("$path/");
            }
        } elseif (substr($name, -4) === '.php' && preg_match(READS, (string) @file_get_contents($path))) {
            list_reads($path);
        }
    }
}

function list_reads(string $path): void
{
    $code = preg_replace('/\{\{--.*?--\}\}/s', '', @php_strip_whitespace($path));
    preg_match_all(READS, (string) $code, $found, PREG_SET_ORDER);
    foreach ($found as $read) {
        echo $read[1], "\t", $read[2] ?? '', "\t$path\n";
    }
}

if (chdir($argv[1])) {
    visit('');
}
