<?php

namespace Deploykit\Agent;

/** Takes secrets out of text. All that the agent says for people to read passes through here. */
final class Masking
{
    public const CONTEXT = 512; // bytes on either side of a cut, which show whether a secret lies across it

    /** The text from `$from` to `$to`, without its secrets. Line breaks stay. */
    public static function text(string $text, int $from = 0, int $to = PHP_INT_MAX): string
    {
        $shown = '';
        $from = max(0, $from);
        $to = min($to, strlen($text));
        foreach (Secrets::$rules && $text !== '' ? Secrets::find($text) : [] as [$start, $end]) {
            $start = max($start, $from);
            $end = min($end, $to);
            if ($start < $end) {
                $shown .= substr($text, $from, $start - $from);
                $shown .= preg_replace('/[^\r\n]+/', Secrets::$rules->stars, substr($text, $start, $end - $start));
                $from = $end;
            }
        }

        return $shown.substr($text, $from, $to - $from);
    }

    /** The last `$size` bytes of what a child printed. The lines in which a script answers stay whole. */
    public static function tail(string $output, int $size): string
    {
        $shown = '';
        $from = strlen($output) - $size;
        $flags = PREG_SPLIT_DELIM_CAPTURE | PREG_SPLIT_OFFSET_CAPTURE;
        foreach (preg_split(Pattern::of(Secrets::$rules->answer), $output, -1, $flags) as $number => [$part, $at]) {
            $isAnswer = $number % 2 === 1;
            $shown .= $isAnswer || trim($part) === '' ? $part : self::text($part, min($from - $at, strlen($part)));
        }

        return $shown;
    }

    /**
     * @param mixed $answer A probe's, in which the strings among `$messages` are for people.
     * @return mixed
     */
    public static function inAnswer($answer, array $messages)
    {
        $instead = [];
        foreach ($messages as $message) {
            $masked = self::text($message);
            if ($masked !== $message) {
                $instead[$message] = $masked;
            }
        }

        return $instead ? self::replaced($answer, $instead) : $answer;
    }

    /**
     * @param mixed $value
     * @return mixed
     */
    private static function replaced($value, array $instead)
    {
        if (is_object($value)) {
            return (object) self::replaced((array) $value, $instead);
        }
        if (is_array($value)) {
            return array_map(fn ($item) => self::replaced($item, $instead), $value);
        }

        return is_string($value) ? ($instead[$value] ?? $value) : $value;
    }
}

/** A script's output as whole lines. The last ones wait a moment, since a secret may go on in the next. */
final class MaskedLines
{
    private string $before = '';
    private string $held = '';
    private float $heard = 0;

    public function take(string $bytes, bool $ended): array
    {
        $this->heard = $bytes === '' ? $this->heard : now();
        $this->held .= $bytes.($ended ? "\n" : '');
        $ready = $ended || now() - $this->heard > 0.2 ? $this->held : substr($this->held, 0, -Masking::CONTEXT);
        $size = strlen($ready) - strcspn(strrev($ready), "\r\n");
        $from = strlen($this->before);
        $shown = $size ? Masking::text($this->before.$this->held, $from, $from + $size) : '';
        $size = max($size, strlen($this->held) - (1 << 16)); // of an endless line, only the end is kept
        $this->before = substr($this->before.substr($this->held, 0, $size), -Masking::CONTEXT);
        $this->held = (string) substr($this->held, $size);

        return preg_split('/[\r\n]+/', $shown, -1, PREG_SPLIT_NO_EMPTY);
    }
}
