<?php

namespace Deploykit\Agent;

/** The patterns in the rules for secrets, which come without delimiters. */
final class Pattern
{
    public static function of(string $text): string
    {
        return "\x01$text\x01";
    }

    /** The start and end of all that its groups capture. */
    public static function captured(string $pattern, string $text): array
    {
        preg_match_all(self::of($pattern), $text, $matches, PREG_SET_ORDER | PREG_OFFSET_CAPTURE);
        $spans = [];
        foreach ($matches as $groups) {
            foreach (array_slice($groups, 1) as [$found, $start]) {
                if ($found !== '') {
                    $spans[] = [$start, $start + strlen($found)];
                }
            }
        }

        return $spans;
    }
}
