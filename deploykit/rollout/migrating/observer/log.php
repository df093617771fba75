<?php

// The file that deploykit/schema/log.py describes.

namespace Deploykit\Observer;

final class Log
{
    private string $path;
    private int $room;
    /** @var resource|false */
    private $file;

    public function __construct(string $path, int $room)
    {
        $this->path = $path;
        $this->room = $room;
        $this->file = @fopen($path, 'ae');
    }

    /** `$sync` is for what must outlast a loss of power. */
    public function write(string $kind, array $fields = [], bool $sync = false): void
    {
        $line = json_encode(['is' => $kind] + $fields, JSON_INVALID_UTF8_SUBSTITUTE)."\n";
        // Which migrations completed is still worth knowing when the log is full.
        if ($kind !== 'applied') {
            if ($this->room < 0) {
                return;
            }
            $this->room -= strlen($line);
            if ($this->room < 0) {
                $line = '{"is":"blind","why":"size","migration":null}'."\n";
                $sync = true;
            }
        }
        if (! $this->file || @fwrite($this->file, $line) !== strlen($line)) {
            @unlink($this->path); // with a line missing it would look sound
        } elseif ($sync && function_exists('fsync')) {
            // Through a handle of its own, since fsync() leaves a stream buffered.
            if ($again = @fopen($this->path, 'r+e')) {
                @fsync($again);
            }
        }
    }
}
