<?php

// Finding secrets in text. All that the agent says for people to read passes through `masked`.

namespace Deploykit\Agent;

const CONTEXT = 512; // bytes on either side of a cut, which show whether a secret lies across it

/** The texts to look for. Both they and the text are compared without their gaps. */
final class Needles
{
    private object $rules;
    private string $paths;
    private array $words = [];
    private array $short = [];
    private array $pieces = [];
    private array $beginnings = [];

    /** A secret that is also a part of the site's `$paths` counts only where it stands alone. */
    public function __construct(object $rules, array $paths)
    {
        [$this->rules, $this->paths] = [$rules, implode("\n", $paths)];
    }

    public function add(string $secret): void
    {
        [$piece, $tight] = [$this->rules->piece, preg_replace(pattern($this->rules->gap), '', $secret)];
        if (strlen($secret) < $this->rules->shortest || trim($tight, '*') === '') {
            return;
        }
        if (preg_match(pattern($this->rules->word), $secret) || strpos($this->paths, $secret) !== false) {
            $this->words[$secret] = implode('(?:\s*\n\s*)?', array_map(fn ($byte) => sprintf('\x%02x', ord($byte)), str_split($secret)));

            return;
        }
        strlen($tight) < $piece && $this->short[$tight] = $tight;
        for ($at = 0; $at + $piece <= strlen($tight); $at++) {
            $this->pieces[substr($tight, $at, $piece)] = true;
        }
        for ($size = 2; $size < $piece; $size++) {
            $this->beginnings[substr($tight, 0, $size)] = true;
        }
    }

    /** Pairs of start and end, in order and apart. */
    public function find(string $text): array
    {
        $tight = preg_replace(pattern($this->rules->gap), '', $text);
        $spans = $this->widened(merged([...$this->whole($tight), ...$this->cutShort($tight)]), $text);
        $words = array_map(fn ($word) => sprintf($this->rules->alone, $word), array_values($this->words));
        foreach ([...$words, ...$this->rules->quoted] as $pattern) {
            $spans = array_merge($spans, captured($pattern, $text));
        }

        return merged($spans);
    }

    private function whole(string $tight): array
    {
        [$spans, $pieces, $piece] = [[], $this->pieces, $this->rules->piece];
        for ([$at, $last] = [0, strlen($tight) - $piece]; $at <= $last; $at++) {
            if (isset($pieces[substr($tight, $at, $piece)])) {
                for ($start = $at; $at < $last && isset($pieces[substr($tight, $at + 1, $piece)]); $at++);
                $spans[] = [$start, $at + $piece];
            }
        }
        foreach ($this->short as $secret) {
            for ($at = 0; ($at = strpos($tight, $secret, $at)) !== false; $at++) {
                $spans[] = [$at, $at + strlen($secret)];
            }
        }

        return $spans;
    }

    /** A stack trace shows the beginning of an argument. A few letters count if they begin a word. */
    private function cutShort(string $tight): array
    {
        $spans = [];
        foreach (captured("({$this->rules->ellipsis})", $tight) as [$end]) {
            for ($start = max(0, $end - $this->rules->piece); $start < $end; $start++) {
                $telling = $end - $start > 5 || ! $start || preg_match('/\W/', $tight[$start - 1]);
                if ($telling && isset($this->beginnings[substr($tight, $start, $end - $start)])) {
                    $spans[] = [$start, $end];
                }
            }
        }

        return $spans;
    }

    /** From places in the text without its gaps to those in the text. */
    private function widened(array $spans, string $text): array
    {
        $runs = $spans ? preg_split(pattern($this->rules->gap), $text, -1, PREG_SPLIT_OFFSET_CAPTURE) : [];
        [$run, $passed] = [0, 0];
        $place = function (int $at) use ($runs, &$run, &$passed): int {
            while ($at >= $passed + strlen($runs[$run][0])) {
                $passed += strlen($runs[$run++][0]);
            }

            return $runs[$run][1] + $at - $passed;
        };

        return array_map(fn ($span) => [$place($span[0]), $place($span[1] - 1) + 1], $spans);
    }
}

/** A script's output as whole lines. The last ones wait a moment, since a secret may go on in the next. */
final class Lines
{
    private string $before = '';
    private string $held = '';
    private float $heard = 0;

    public function take(string $bytes, bool $ended): array
    {
        $this->heard = $bytes === '' ? $this->heard : now();
        $this->held .= $bytes.($ended ? "\n" : '');
        $ready = $ended || now() - $this->heard > 0.2 ? $this->held : substr($this->held, 0, -CONTEXT);
        $size = strlen($ready) - strcspn(strrev($ready), "\r\n");
        $shown = $size ? masked($this->before.$this->held, strlen($this->before), strlen($this->before) + $size) : '';
        $size = max($size, strlen($this->held) - (1 << 16)); // of an endless line, only the end is kept
        $this->before = substr($this->before.substr($this->held, 0, $size), -CONTEXT);
        $this->held = (string) substr($this->held, $size);

        return preg_split('/[\r\n]+/', $shown, -1, PREG_SPLIT_NO_EMPTY);
    }
}

function merged(array $spans): array
{
    sort($spans);
    [$apart, $last] = [[], -1];
    foreach ($spans as [$start, $end]) {
        $last >= 0 && $start < $apart[$last][1] ? $apart[$last][1] = max($end, $apart[$last][1]) : $apart[++$last] = [$start, $end];
    }

    return $apart;
}

/** The text from `$from` to `$to`, without its secrets. Line breaks stay. */
function masked(string $text, int $from = 0, int $to = PHP_INT_MAX): string
{
    [$shown, $from, $to] = ['', max(0, $from), min($to, strlen($text))];
    foreach (Secrets::$rules && $text !== '' ? Secrets::needles()->find($text) : [] as [$start, $end]) {
        [$start, $end] = [max($start, $from), min($end, $to)];
        if ($start < $end) {
            $shown .= substr($text, $from, $start - $from).preg_replace('/[^\r\n]+/', Secrets::$rules->stars, substr($text, $start, $end - $start));
            $from = $end;
        }
    }

    return $shown.substr($text, $from, $to - $from);
}

/** The last `$size` bytes of what a child printed. The lines in which a script answers stay whole. */
function masked_tail(string $output, int $size): string
{
    [$shown, $from] = ['', strlen($output) - $size];
    foreach (preg_split(pattern(Secrets::$rules->answer), $output, -1, PREG_SPLIT_DELIM_CAPTURE | PREG_SPLIT_OFFSET_CAPTURE) as $number => [$part, $at]) {
        $shown .= $number % 2 || trim($part) === '' ? $part : masked($part, min($from - $at, strlen($part)));
    }

    return $shown;
}

/** A probe's answer, in which the strings among `$messages` are for people. */
function with_masked($answer, array $messages)
{
    $instead = array_diff_assoc(array_combine($messages, array_map(__NAMESPACE__.'\masked', $messages)), array_combine($messages, $messages));
    $walk = function ($value) use (&$walk, $instead) {
        if (is_object($value)) {
            return (object) $walk((array) $value);
        }

        return is_array($value) ? array_map($walk, $value) : (is_string($value) ? $instead[$value] ?? $value : $value);
    };

    return $instead ? $walk($answer) : $answer;
}

function find_secrets(object $step): array
{
    return Secrets::needles()->find($step->text);
}
