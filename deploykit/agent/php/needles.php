<?php

namespace Deploykit\Agent;

/** The texts to look for. Both they and the text are compared without their gaps. */
final class Needles
{
    private object $rules;
    private string $gap;
    private string $paths;
    /** @var string[] A pattern for each secret that counts only where it stands alone. */
    private array $words = [];
    /** @var string[] The secrets that are shorter than a piece. */
    private array $short = [];
    private array $pieces = [];
    private array $beginnings = [];

    /** A secret that is also a part of the site's `$paths` counts only where it stands alone. */
    public function __construct(object $rules, array $paths)
    {
        $this->rules = $rules;
        $this->gap = Pattern::of($rules->gap);
        $this->paths = implode("\n", $paths);
    }

    public function add(string $secret): void
    {
        $piece = $this->rules->piece;
        $tight = preg_replace($this->gap, '', $secret);
        if (strlen($secret) < $this->rules->shortest || trim($tight, '*') === '') {
            return;
        }
        if (preg_match(Pattern::of($this->rules->word), $secret) || strpos($this->paths, $secret) !== false) {
            $bytes = array_map(fn ($byte) => sprintf('\x%02x', ord($byte)), str_split($secret));
            $this->words[$secret] = implode('(?:\s*\n\s*)?', $bytes);

            return;
        }
        if (strlen($tight) < $piece) {
            $this->short[$tight] = $tight;
        }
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
        $tight = preg_replace($this->gap, '', $text);
        $spans = $this->widened(self::merged([...$this->whole($tight), ...$this->cutShort($tight)]), $text);
        $words = array_map(fn ($word) => sprintf($this->rules->alone, $word), array_values($this->words));
        foreach ([...$words, ...$this->rules->quoted] as $pattern) {
            $spans = array_merge($spans, Pattern::captured($pattern, $text));
        }

        return self::merged($spans);
    }

    private function whole(string $tight): array
    {
        $spans = [];
        $pieces = $this->pieces;
        $piece = $this->rules->piece;
        $last = strlen($tight) - $piece;
        for ($at = 0; $at <= $last; $at++) {
            if (isset($pieces[substr($tight, $at, $piece)])) {
                $start = $at;
                while ($at < $last && isset($pieces[substr($tight, $at + 1, $piece)])) {
                    $at++;
                }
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
        foreach (Pattern::captured("({$this->rules->ellipsis})", $tight) as [$end]) {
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
        $runs = $spans ? preg_split($this->gap, $text, -1, PREG_SPLIT_OFFSET_CAPTURE) : [];
        $run = 0;
        $passed = 0;
        $place = function (int $at) use ($runs, &$run, &$passed): int {
            while ($at >= $passed + strlen($runs[$run][0])) {
                $passed += strlen($runs[$run++][0]);
            }

            return $runs[$run][1] + $at - $passed;
        };

        return array_map(fn ($span) => [$place($span[0]), $place($span[1] - 1) + 1], $spans);
    }

    private static function merged(array $spans): array
    {
        sort($spans);
        $apart = [];
        foreach ($spans as [$start, $end]) {
            $last = count($apart) - 1;
            if ($apart && $start < $apart[$last][1]) {
                $apart[$last][1] = max($end, $apart[$last][1]);
            } else {
                $apart[] = [$start, $end];
            }
        }

        return $apart;
    }
}
