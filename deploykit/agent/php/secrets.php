<?php

// Learning the host's secrets, by the rules that the deployer sends. They never leave this process.

namespace Deploykit\Agent;

final class Secrets
{
    public static ?object $rules = null;
    private static array $folders = [];
    private static array $seen = [];
    /** Pairs of a kind and its entries, or of a source and a file's text. */
    private static array $unread = [];
    private static Needles $needles;

    public static function keep(object $step): void
    {
        self::$rules = $step->rules;
        self::$needles = new Needles($step->rules, $step->folders);
        array_push(self::$unread, ['env', (array) $step->variables], ['login', getenv()]);
        self::$folders += array_fill_keys($step->folders, true);
    }

    /** Called before a child starts, so that a value counts even if the child then replaces it. */
    public static function watch(?string $folder, array $env): void
    {
        $homes = array_map(fn ($home) => expanded($home, $env + getenv()), self::$rules->homes ?? []);
        self::$folders += array_fill_keys(array_filter([$folder, ...$homes]), true);
        self::collect();
    }

    /** All that the files have held since the agent started. */
    public static function needles(): Needles
    {
        self::collect();
        foreach (array_splice(self::$unread, 0) as [$source, $content]) {
            $entries = is_array($content) ? array_map(null, array_keys($content), $content) : entries($source->entries, $content);
            foreach ($entries as [$name, $value]) {
                self::judge(($source->kind ?? $source)." $name", $value);
            }
        }

        return self::$needles;
    }

    private static function collect(): void
    {
        clearstatcache(true);
        foreach (self::$rules->sources ?? [] as $source) {
            foreach (array_keys(self::$folders) as $folder) {
                foreach (preg_grep(pattern($source->files), @scandir("$folder/$source->folder") ?: []) as $name) {
                    $path = "$folder/$source->folder/$name";
                    $text = @is_file($path) ? (string) @file_get_contents($path, false, null, 0, 4 << 20) : '';
                    if (! isset(self::$seen[$digest = $source->kind.md5($text)])) {
                        self::$seen[$digest] = true;
                        self::$unread[] = [$source, $text];
                    }
                }
            }
        }
    }

    private static function judge(string $name, string $value): void
    {
        foreach (self::$rules->values as [$names, $parts]) {
            foreach (preg_match(pattern($names), $name) ? captured($parts, $value) : [] as [$start, $end]) {
                array_map([self::$needles, 'add'], spellings(substr($value, $start, $end - $start)));
            }
        }
    }
}

function keep_secrets(object $step): void
{
    Secrets::keep($step);
    Secrets::watch(null, []);
}

function pattern(string $text): string
{
    return "\x01$text\x01";
}

/** The start and end of all that a pattern's groups capture. */
function captured(string $pattern, string $text): array
{
    preg_match_all(pattern($pattern), $text, $matches, PREG_SET_ORDER | PREG_OFFSET_CAPTURE);
    $spans = [];
    foreach ($matches as $groups) {
        foreach (array_slice($groups, 1) as [$found, $start]) {
            $found === '' || $spans[] = [$start, $start + strlen($found)];
        }
    }

    return $spans;
}

/** Pairs of a name and a value: as it is written, without its escapes, and with `${NAME}` filled in. */
function entries(string $pattern, string $text): array
{
    preg_match_all(pattern($pattern), $text, $matches, PREG_SET_ORDER);
    [$entries, $known] = [[], []];
    foreach ($matches as $groups) {
        foreach (array_reverse(array_filter(array_slice($groups, 2), 'strlen')) as $written) {
            $plain = json_decode("\"$written\"") ?? stripcslashes($written);
            $filled = fn ($value) => strpos($value, '${') === false ? $value : expanded($value, $known + getenv());
            foreach (array_unique([$filled($written), $value = $filled($plain), $plain]) as $reading) {
                $entries[] = [$groups[1], $reading];
            }
            $known[$groups[1]] = $value;
        }
    }

    return $entries;
}

function expanded(string $text, array $variables): string
{
    return preg_replace_callback('/\$\{([\w.]+)\}/', fn ($name) => $variables[$name[1]] ?? $name[0], $text);
}

/** The ways in which a program may print a value. */
function spellings(string $value): array
{
    $json = fn (int $flags) => substr((string) json_encode($value, $flags), 1, -1);
    $bytes = strlen($value) >= 24 ? (string) base64_decode($value, true) : '';
    $traced = preg_replace_callback('/[\x80-\xff]/', fn ($byte) => sprintf('\x%02X', ord($byte[0])), addcslashes($value, "\\\n\r\t"));
    // Within a longer text, such as user:password, base64 has three ways to write it.
    $based = fn (int $shift) => substr(base64_encode(str_repeat(' ', $shift).$value), [0, 2, 3][$shift], intdiv((strlen($value) + $shift) * 4, 3) - [0, 2, 3][$shift]);

    return array_unique([
        $value, rawurldecode($value), rawurlencode($value), urlencode($value), $traced,
        $json(0), $json(JSON_UNESCAPED_SLASHES), $json(JSON_UNESCAPED_UNICODE), $json(JSON_UNESCAPED_SLASHES | JSON_UNESCAPED_UNICODE),
        addslashes($value), addcslashes($value, "'\\"), str_replace("'", "''", $value), str_replace("'", "'\\''", $value),
        htmlspecialchars($value, ENT_QUOTES), $bytes, bin2hex($bytes), ...(strlen($value) >= 8 ? array_map($based, [0, 1, 2]) : []),
    ]);
}
