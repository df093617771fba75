<?php

// Keeping back the jobs that the deployer need not see. It wrote every expression, and it named
// each signature after judging a job that has it: see `audit/matching/`.

namespace Deploykit\Probe;

final class Sieve
{
    private const MAX_SIGNATURES = 200000;
    private const MOST_BYTES_WITHOUT_JIT = 4000; // then a long job takes much time and memory

    private static ?Sieve $latest = null;
    private array $rules;
    /** @var array<string, array<int, array{string, bool}>> By kind and number, with whether to spell references out. */
    private array $patterns = [];
    /** @var array<int, array<string, bool>> Whether it has signed closures, by pattern and signature. */
    private array $sound = [];
    private int $signatures = 0;

    /** One that has missed some news only keeps back less. */
    public static function told(array $news): self
    {
        $it = self::$latest;
        if (! $it || $it->rules !== $news['rules'] || $it->signatures > self::MAX_SIGNATURES) {
            self::$latest = $it = new self;
            $it->rules = $news['rules'];
        }
        foreach ($news['patterns'] as [$kind, $number, $expression, $spellsOut]) {
            if (unless_error('//', false, fn () => preg_match($expression, '') !== false)) {
                $it->patterns[$kind][$number] = [$expression, $spellsOut];
                ksort($it->patterns[$kind]);
            }
        }
        foreach ($news['sound'] as [$number, $signature, $signed]) {
            $it->sound[$number][$signature] = $signed;
            $it->signatures++;
        }

        return $it;
    }

    /**
     * The sound ones, each as the number by which `queues/seen.py` knows it.
     *
     * @param array<int, string> $jobs
     * @return array<int, int>
     */
    public function numbers(array $jobs): array
    {
        ['envelope' => $envelope, 'bytes' => $bytes, 'unless' => $unless, 'sealed' => $sealed] = $this->rules;
        [$patterns, $sound, $numbers] = [$this->patterns, $this->sound, []];
        $bytes = PCRE_JIT_SUPPORT && ini_get('pcre.jit') ? $bytes : self::MOST_BYTES_WITHOUT_JIT;
        // A call of a helper would be a tenth of the time that a job takes.
        foreach ($jobs as $at => $job) {
            if (\strlen($job) > $bytes || ! \preg_match($envelope, $job, $parts)) {
                continue;
            }
            [, $uuid, $shown, $timeout, $kind, $stored, $context, $id, $attempts] = $parts;
            if (! $uuid || $attempts || ! $stored || ($unless && \preg_match($unless, $job) !== 0)) {
                continue;
            }
            if ($isSealed = $stored[0] !== 'O') {
                $kind = $sealed.$kind;
            }
            $its = $patterns[$kind] ?? $patterns["$kind $shown"] ?? [];
            $command = $its && $isSealed ? $this->opened($stored) : $stored;
            $line = $context ? "\n$context" : '';
            foreach ($its as $number => [$expression, $spellsOut]) {
                $ready = $spellsOut && \strpos($command, 'r:') ? $this->spelledOut($command) : $command;
                $matches = \preg_match($expression, $ready.$line, $groups)
                    || ($ready !== $command && \preg_match($expression, $command.$line, $groups));
                if ($matches) {
                    $signed = $sound[$number][$timeout.\implode("\n", $groups)] ?? null;
                    if ($signed === false || ($signed && $this->isSignedRightly(\json_decode("\"$command\"")))) {
                        $numbers[$at] = \crc32($uuid.$id) << 32 | \crc32(\strrev($uuid)) ^ \crc32($stored);
                    }
                    break;
                }
            }
        }

        return PHP_INT_SIZE < 8 ? [] : $numbers;
    }

    /** As JSON would have it. */
    private function opened(string $stored): string
    {
        $flags = JSON_UNESCAPED_SLASHES | JSON_UNESCAPED_UNICODE | JSON_UNESCAPED_LINE_TERMINATORS;
        $open = fn () => json_encode(app('encrypter')->decryptString(json_decode("\"$stored\"")), $flags);

        return (string) substr((string) unless_error('//', '', $open), 1, -1);
    }

    /** As in `kinds.py`. */
    private function spelledOut(string $command): string
    {
        \preg_match_all($this->rules['reference'], $spelled = $command, $references);
        $numbers = \array_unique($references[1]);
        \rsort($numbers);
        foreach (\array_slice($numbers, 0, $this->rules['targets']) as $number) {
            $before = ($number - 1).':i:0;';
            if (\preg_match($this->rules['target'], $before.$spelled, $found)) {
                $rest = \substr($spelled, $end = \strlen($found[0]) - \strlen($before));
                $growth = \substr_count($rest, $reference = ";r:$number;") * \strlen($found[1]);
                if (\strlen($spelled) + $growth <= $this->rules['bytes']) {
                    $spelled = \substr($spelled, 0, $end).\str_replace($reference, ";$found[1]", $rest);
                }
            }
        }

        return \preg_match('/;r:/', $spelled) ? $command : $spelled;
    }

    private function isSignedRightly(string $command): bool
    {
        static $sign;
        $sign ??= quick_signer();
        for ($at = 0; $found = \preg_match($this->rules['signed'], $command, $start, PREG_OFFSET_CAPTURE, $at);) {
            $at = ($from = $start[0][1] + \strlen($start[0][0])) + (int) $start[1][0];
            $hasHash = \preg_match($this->rules['hash'], $command, $hash, 0, $at);
            if (! $hasHash || $hash[1] !== $sign(\substr($command, $from, $at - $from))) {
                return false;
            }
        }

        return $found === 0;
    }
}
