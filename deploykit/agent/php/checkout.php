<?php

namespace Deploykit\Agent;

/** The state of a git checkout, without the cost of starting git. */
final class Checkout
{
    public static function head(string $folder): string
    {
        $head = trim(Files::text("$folder/.git/HEAD"));
        if (strpos($head, 'ref: ') !== 0) {
            return $head;
        }
        $ref = substr($head, 5);

        return trim(Files::text("$folder/.git/$ref")) ?: self::packed($folder, $ref);
    }

    public static function isLocked(string $folder): bool
    {
        return file_exists("$folder/.git/index.lock");
    }

    private static function packed(string $folder, string $ref): string
    {
        preg_match('~^(\w+) '.preg_quote($ref, '~').'$~m', Files::text("$folder/.git/packed-refs"), $found);

        return $found[1] ?? '';
    }
}
