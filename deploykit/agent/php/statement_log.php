<?php

namespace Deploykit\Agent;

/** The log of the statements that a migration ran, which deploykit/schema/log.py describes. */
final class StatementLog
{
    /** @var object[][] By kind. */
    private array $records = [];

    /** Null if it cannot be read. */
    public static function read(string $path): ?string
    {
        $text = @file_get_contents($path);

        return $text === false ? null : $text;
    }

    /** "additions" if the log is sound and all that took effect matches `harmless`, or else "other". */
    public static function onlyAdditions(
        string $path,
        int $format,
        array $records,
        int $required,
        array $harmless,
        string $control,
        array $undoing
    ): string {
        try {
            $log = new self((string) self::read($path));
            $isHarmless = fn (string $sql) => array_filter($harmless, fn ($pattern) => preg_match($pattern, $sql));
            $others = array_filter($log->inEffect($control, $undoing), fn ($sql) => ! $isHarmless($sql));

            return $log->isSound($format, $records) && ! $log->showsHarm($required) && ! $others
                ? 'additions'
                : 'other';
        } catch (\Throwable $e) {
            return 'other';
        }
    }

    private function __construct(string $text)
    {
        foreach (explode("\n", rtrim($text)) as $line) {
            $record = json_decode($line, false, 16, JSON_THROW_ON_ERROR);
            $this->records[$record->is][] = $record;
        }
    }

    private function isSound(int $format, array $kinds): bool
    {
        return array_column($this->records['header'], 'format') === [$format]
            && ! array_diff(array_keys($this->records), $kinds)
            && ($this->records['attached'][0]->synced || isset($this->records['end']));
    }

    /** Whether a table has lost a part, or gained one whose field number `$required` is set. */
    private function showsHarm(int $required): bool
    {
        foreach ($this->records['changed'] ?? [] as $changed) {
            if ($changed->lost || array_filter($changed->gained, fn ($part) => $part[$required])) {
                return true;
            }
        }

        return false;
    }

    /** The statements that neither failed nor were undone by one of the drivers that can. */
    private function inEffect(string $control, array $undoing): array
    {
        $was = [];
        foreach ($this->records['outcome'] ?? [] as $outcome) {
            foreach ($outcome->ids as $id) {
                $was[$id][$outcome->was] = true;
            }
        }
        $statements = $this->records['statement'] ?? [];
        $drivers = array_column($this->records['connection'] ?? [], 'driver', 'id');
        $byHand = preg_grep($control, array_merge([], ...array_column($statements, 'sql')));
        $found = [];
        foreach ($statements as $it) {
            $undone = in_array($drivers[$it->connection], $undoing, true) && ! $byHand
                && (isset($was[$it->id]['rolled back']) || ($it->tentative && ! isset($was[$it->id]['committed'])));
            $failed = isset($was[$it->id]['failed']) && count($it->sql) === 1;
            if (! $undone && ! $failed) {
                array_push($found, ...$it->sql);
            }
        }

        return $found;
    }
}
