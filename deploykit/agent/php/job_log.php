<?php

namespace Deploykit\Agent;

/**
 * The watch's log, to which each worker adds a line of JSON for each thing that it does. The agent and
 * every worker read it through this class, so they agree on when a class is stopped without a word
 * between them. Its first line has the rules, which `rollout/watching/rules.py` explains.
 */
final class JobLog
{
    private const ALL = '*';

    /** @var array[] By class: how many began, ran, failed and were excused, and how the first failed. */
    public array $classes = [];
    /** @var string[] By class, "stopped" or "parked". */
    public array $verdicts = [];
    /** @var bool[] By pid, whether that worker is in a job. */
    public array $busy = [];
    public bool $dismissed = false;

    /** @var resource */
    private $file;
    private string $unread = '';
    private array $rules = [];
    private array $scores = [];
    private array $failedJobs = [];
    /** @var true[][] By what a worker works on, the classes that have failed there. */
    private array $lanes = [];

    /** Null if there is none, or this user may not add to it. */
    public static function open(string $path): ?self
    {
        $log = new self;
        $log->file = is_file($path) ? @fopen($path, 'a+e') : false;

        return $log->file && rewind($log->file) ? $log : null;
    }

    public function add(array $line): void
    {
        $read = ftell($this->file);
        @fwrite($this->file, json_encode($line, JSON_INVALID_UTF8_SUBSTITUTE)."\n");
        fseek($this->file, $read);
    }

    /** Gives whether there was anything new. */
    public function read(): bool
    {
        fseek($this->file, ftell($this->file)); // forgets that it was at the end
        $any = false;
        while (($piece = fgets($this->file)) !== false) {
            $any = true;
            $this->unread .= $piece;
            if (substr($piece, -1) === "\n") {
                $this->takeIn((array) json_decode($this->unread, true));
                $this->unread = '';
            }
        }

        return $any;
    }

    /** @return string[] The classes that are stopped, and not yet parked. */
    public function stopped(): array
    {
        return array_map('strval', array_keys($this->verdicts, 'stopped', true));
    }

    public function holds(string $lane): bool
    {
        return (bool) array_intersect_key($this->lanes[$lane] ?? [], array_flip($this->stopped()));
    }

    private function takeIn(array $line): void
    {
        $what = $line['what'] ?? '';
        if ($what === 'rules') {
            $this->rules = $line;
        } elseif ($what === 'free' || $what === 'began') {
            $this->busy[$line['pid']] = $what === 'began';
        } elseif ($what === 'stopped' || $what === 'parked') {
            $this->verdicts = array_fill_keys($line['classes'], $what) + $this->verdicts;
        } elseif ($what === 'dismissed') {
            $this->dismissed = true;
        }
        if (! isset($line['class'])) {
            return;
        }
        $this->classes[$line['class']] ??= ['ran' => 0, 'failed' => 0, 'retried' => 0, 'excused' => 0];
        if ($what === 'ran') {
            $this->classes[$line['class']]['ran']++;
            $this->score($line['class'], -1);
        } elseif ($what === 'failed' || $what === 'retried') {
            $this->takeFailure($line);
        }
    }

    private function takeFailure(array $line): void
    {
        ['what' => $what, 'class' => $class, 'id' => $id] = $line;
        $counts = &$this->classes[$class];
        if (preg_match("~{$this->rules['excused']}~iD", "$what $class {$line['cause']}")) {
            $counts['excused']++;

            return;
        }
        $counts['first'] ??= ['exception' => $line['exception'], 'place' => $line['place']];
        $counts['connections'][$line['connection']] = true;
        $this->lanes[$line['lane']][$class] = true;
        // A job counts once, by how its last try ended.
        $before = $this->failedJobs[$id] ?? null;
        $this->failedJobs[$id] = $what;
        $counts[$what]++;
        if ($before) {
            $counts[$before]--;
        } else {
            $this->score($class, $this->rules['graver'][$line['exception']] ?? $this->rules['failure']);
        }
    }

    private function score(string $class, int $points): void
    {
        if (isset($this->verdicts[$class])) {
            return;
        }
        foreach ([$class, self::ALL] as $name) {
            $this->scores[$name] = max(0, ($this->scores[$name] ?? 0) + $points);
        }
        if (max($this->scores[$class], $this->scores[self::ALL]) >= $this->rules['limit']) {
            $worse = array_filter($this->classes, fn ($it) => $it['failed'] + $it['retried'] > $it['ran']);
            $own = $this->scores[$class] >= $this->rules['limit'];
            $blamed = $own ? [] : array_diff_key($worse, $this->verdicts);
            $this->verdicts += array_fill_keys(array_keys($blamed) ?: [$class], 'stopped');
            $this->scores[self::ALL] = 0;
        }
    }
}
