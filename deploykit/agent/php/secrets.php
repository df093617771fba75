<?php

namespace Deploykit\Agent;

/** Learns the host's secrets, by the rules that the deployer sends. They never leave this process. */
final class Secrets
{
    private const LARGEST_FILE = 4 << 20;

    public static ?object $rules = null;
    /** @var true[] By folder. */
    private static array $folders = [];
    /** @var true[] By the kind and the digest of a file. */
    private static array $seen = [];
    /** Pairs of a kind and a generator of its entries, which does no work until a text is to be masked. */
    private static array $unread = [];
    private static Needles $needles;

    public static function keep(object $rules, array $folders, object $variables): void
    {
        self::$rules = $rules;
        self::$needles = new Needles($rules, $folders);
        self::$unread[] = ['env', self::pairs((array) $variables)];
        self::$unread[] = ['login', self::pairs(getenv())];
        self::$folders += array_fill_keys($folders, true);
        self::watch(null, []);
    }

    /** Called before a child starts, so that a value counts even if the child then replaces it. */
    public static function watch(?string $folder, array $env): void
    {
        $homes = array_map(fn ($home) => self::expanded($home, $env + getenv()), self::$rules->homes ?? []);
        self::$folders += array_fill_keys(array_filter([$folder, ...$homes]), true);
        self::collect();
    }

    /** Where the text has any secret that the files have held since the agent started. */
    public static function find(string $text): array
    {
        self::collect();
        foreach (array_splice(self::$unread, 0) as [$kind, $entries]) {
            foreach ($entries as [$name, $value]) {
                self::judge("$kind $name", $value);
            }
        }

        return self::$needles->find($text);
    }

    private static function collect(): void
    {
        clearstatcache(true);
        foreach (self::$rules->sources ?? [] as $source) {
            foreach (array_keys(self::$folders) as $folder) {
                foreach (preg_grep(Pattern::of($source->files), @scandir("$folder/$source->folder") ?: []) as $name) {
                    self::collectFile($source, "$folder/$source->folder/$name");
                }
            }
        }
    }

    private static function collectFile(object $source, string $path): void
    {
        $text = @is_file($path) ? (string) @file_get_contents($path, false, null, 0, self::LARGEST_FILE) : '';
        $digest = $source->kind.md5($text);
        if (! isset(self::$seen[$digest])) {
            self::$seen[$digest] = true;
            self::$unread[] = [$source->kind, self::entries($source->entries, $text)];
        }
    }

    private static function judge(string $name, string $value): void
    {
        foreach (self::$rules->values as [$names, $parts]) {
            if (! preg_match(Pattern::of($names), $name)) {
                continue;
            }
            foreach (Pattern::captured($parts, $value) as [$start, $end]) {
                foreach (Spellings::of(substr($value, $start, $end - $start)) as $spelling) {
                    self::$needles->add($spelling);
                }
            }
        }
    }

    private static function pairs(array $variables): \Generator
    {
        foreach ($variables as $name => $value) {
            yield [$name, $value];
        }
    }

    /** Pairs of a name and a value: as it is written, without its escapes, and with `${NAME}` filled in. */
    private static function entries(string $pattern, string $text): \Generator
    {
        preg_match_all(Pattern::of($pattern), $text, $matches, PREG_SET_ORDER);
        $known = [];
        foreach ($matches as $groups) {
            foreach (array_reverse(array_filter(array_slice($groups, 2), 'strlen')) as $written) {
                $plain = json_decode("\"$written\"") ?? stripcslashes($written);
                $value = self::filled($plain, $known);
                foreach (array_unique([self::filled($written, $known), $value, $plain]) as $reading) {
                    yield [$groups[1], $reading];
                }
                $known[$groups[1]] = $value;
            }
        }
    }

    private static function filled(string $value, array $known): string
    {
        return strpos($value, '${') === false ? $value : self::expanded($value, $known + getenv());
    }

    private static function expanded(string $text, array $variables): string
    {
        return preg_replace_callback('/\$\{([\w.]+)\}/', fn ($name) => $variables[$name[1]] ?? $name[0], $text);
    }
}

/** The ways in which a program may print a value. */
final class Spellings
{
    public static function of(string $value): array
    {
        $json = fn (int $flags) => substr((string) json_encode($value, $flags), 1, -1);
        $decoded = strlen($value) >= 24 ? (string) base64_decode($value, true) : '';

        return array_unique([
            $value,
            rawurldecode($value),
            rawurlencode($value),
            urlencode($value),
            self::inStackTrace($value),
            $json(0),
            $json(JSON_UNESCAPED_SLASHES),
            $json(JSON_UNESCAPED_UNICODE),
            $json(JSON_UNESCAPED_SLASHES | JSON_UNESCAPED_UNICODE),
            addslashes($value),
            addcslashes($value, "'\\"),
            str_replace("'", "''", $value),
            str_replace("'", "'\\''", $value),
            htmlspecialchars($value, ENT_QUOTES),
            $decoded,
            bin2hex($decoded),
            ...(strlen($value) >= 8 ? self::inBase64($value) : []),
        ]);
    }

    private static function inStackTrace(string $value): string
    {
        $escape = fn (array $byte) => sprintf('\x%02X', ord($byte[0]));

        return preg_replace_callback('/[\x80-\xff]/', $escape, addcslashes($value, "\\\n\r\t"));
    }

    /** Within a longer text, such as user:password, base64 has three ways to write it. */
    private static function inBase64(string $value): array
    {
        $ways = [];
        foreach ([0, 2, 3] as $shift => $start) {
            $end = intdiv((strlen($value) + $shift) * 4, 3);
            $ways[] = substr(base64_encode(str_repeat(' ', $shift).$value), $start, $end - $start);
        }

        return $ways;
    }
}
