<?php

// Puts SQL in the normal form that deploykit/schema/dialects.py describes.

namespace Deploykit\Observer;

/** The statements in a text that are not reads, each with whether it only writes rows. */
function statements(string $sql, string $driver, object $settings): array
{
    $found = [];
    foreach (explode(';', normal($sql, $settings->quoting->$driver)) as $piece) {
        $piece = trim($piece);
        if ($piece === '' || groups($settings->reads, $piece) !== null) {
            continue;
        }
        $head = groups($settings->writes, $piece);
        if ($head !== null) {
            $found[$head] = [$head, true];
        } else {
            $found[count($found)] = [strlen($piece) > $settings->statementBytes ? '?' : $piece, false];
        }
    }

    return array_values($found);
}

function normal(string $sql, string $quoting): string
{
    $unreadable = false;
    $bare = preg_replace_callback($quoting, function (array $it) use (&$unreadable): string {
        if ($it['name'] !== '') {
            $mark = $it['name'][0];
            $name = str_replace($mark.$mark, $mark, substr($it['name'], 1, -1));

            return ' "'.strtr(rawurlencode($name), ['.' => '%2E', '-' => '%2D', '~' => '%7E']).'" ';
        }
        $unreadable = $unreadable || isset($it['unreadable']);

        return $it['comment'] === '' ? ' ? ' : ' ';
    }, $sql);
    if ($bare === null || $unreadable) {
        return strpos($sql, ';') === false ? '?' : '?;?';
    }
    $bare = preg_replace_callback('/[^\x09-\x0d\x20-\x7e]+/', fn ($it) => rawurlencode($it[0]), $bare);
    $number = '/"[^"]*+"(*SKIP)(*F)|(?<![\w$%])\d[\d.]*+(?:x[\da-f]++|e\d++)?(?![\w$%])/i';
    $bare = preg_replace([$number, '/[(),.=]/', '/\s+/'], ['?', ' $0 ', ' '], (string) $bare);

    return $bare ?? '?;?';
}

/** The groups of the first pattern that matches, as one text. */
function groups(array $patterns, string $statement): ?string
{
    foreach ($patterns as $pattern) {
        if (preg_match($pattern, $statement, $found)) {
            return implode(' ', array_slice($found, 1));
        }
    }

    return null;
}
