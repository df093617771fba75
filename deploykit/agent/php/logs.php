<?php

namespace Deploykit\Agent;

/** Reads the end of an app's log, however large it is, and then what is added to it. */
final class Logs
{
    private const BLOCK = 1 << 20;

    /**
     * Gives the next piece of the files whose names fit, from the first of `folders` that exists.
     * `read` says, by inode, how far each was read. Without it, the piece starts `lines` from the end.
     * With `seconds`, it waits that long for a line, and gives only whole ones.
     */
    public static function read(
        array $folders,
        string $names,
        int $lines,
        int $bytes,
        ?object $read,
        float $seconds
    ): \Generator {
        $until = now() + $seconds;
        $offsets = $read ? (array) $read : null;
        $cut = false;
        while (true) {
            clearstatcache(true);
            $folder = current(array_filter($folders, 'is_dir')) ?: $folders[0];
            $files = self::files($folder, $names);
            if ($offsets === null) {
                [$offsets, $cut] = yield from self::starts($files, $lines, $bytes);
            }
            $offsets = array_intersect_key($offsets, array_column($files, null, 'ino'));
            $text = self::next($files, $offsets, $seconds > 0);
            if ($text !== '' || ! $read || now() >= $until) {
                $last = end($files);

                return [
                    'folder' => $folder,
                    'file' => $last['path'] ?? null,
                    'age' => $last ? time() - $last['mtime'] : 0,
                    'others' => $files ? [] : array_values(preg_grep('/\.log$/D', @scandir($folder) ?: [])),
                    'text' => $text,
                    'read' => (object) $offsets,
                    'more' => (bool) array_filter($files, fn ($it) => $it['size'] > ($offsets[$it['ino']] ?? 0)),
                    'cut' => $cut,
                ];
            }
            yield from Loop::pause(0.1);
        }
    }

    /** The one that was written last comes last. */
    private static function files(string $folder, string $names): array
    {
        if (is_dir($folder) && ! is_readable($folder)) {
            throw new Failure("the SSH user may not read $folder");
        }
        $files = [];
        foreach (preg_grep("~^(?:$names)$~D", @scandir($folder) ?: []) as $name) {
            if (is_file("$folder/$name") && $stat = @stat("$folder/$name")) {
                $files[$stat['ino']] = ['path' => "$folder/$name"] + $stat;
            }
        }
        usort($files, fn ($a, $b) => [$a['mtime'], $a['path']] <=> [$b['mtime'], $b['path']]);

        return $files;
    }

    /** Walks back through the files. Gives where to start in each, and whether `bytes` ran out first. */
    private static function starts(array $files, int $lines, int $bytes): \Generator
    {
        $offsets = [];
        foreach (array_reverse($files) as $age => $file) {
            $at = $file['size'];
            while ($at > 0 && $lines > 0 && $bytes > 0 && (! $age || is_readable($file['path']))) {
                $size = min($at, $bytes, self::BLOCK);
                $block = self::slice($file, $at - $size, $size);
                $parts = explode("\n", $at === $file['size'] ? substr($block, 0, -1).'.' : $block);
                $found = min($lines, count($parts) - 1);
                $lines -= $found;
                $size = $lines ? $size : strlen(implode("\n", array_slice($parts, -$found)));
                $at -= $size;
                $bytes -= $size;
                $lines -= (int) ($at === 0 && $lines > 0); // the first line has no break before it
                yield 0;
            }
            $offsets[$file['ino']] = $at;
        }

        return [$offsets, $lines > 0 && $bytes <= 0];
    }

    /** Masked, with what lies around it, since a secret may lie across either end. */
    private static function next(array $files, array &$offsets, bool $whole): string
    {
        foreach ($files as $index => $file) {
            $from = $offsets[$file['ino']] ?? 0;
            $from = $offsets[$file['ino']] = $from > $file['size'] ? 0 : $from; // it was emptied
            if ($from === $file['size']) {
                continue;
            }
            $before = min($from, Masking::CONTEXT);
            $around = self::slice($file, $from - $before, $before + self::BLOCK + Masking::CONTEXT);
            $piece = (string) substr($around, $before, min(self::BLOCK, $file['size'] - $from));
            $growing = $whole && $index === count($files) - 1;
            $ends = $from + strlen($piece) >= $file['size'] && ! $growing;
            $size = $ends ? strlen($piece) : strlen($piece) - strcspn(strrev($piece), "\n");
            $size = $size ?: (strlen($piece) === self::BLOCK ? self::BLOCK : 0);
            if ($size) {
                $offsets[$file['ino']] += $size;
                $text = Masking::text($around, $before, $before + $size);

                return $ends && $piece[-1] !== "\n" ? "$text\n" : $text;
            }
        }

        return '';
    }

    private static function slice(array $file, int $from, int $size): string
    {
        $bytes = @file_get_contents($file['path'], false, null, $from, $size);
        if ($bytes === false && file_exists($file['path'])) {
            throw Failure::cannot("read {$file['path']}");
        }

        return (string) $bytes;
    }
}
