<?php

// The agent's loop. Work is done by generators, which yield the longest time they can wait.

namespace Deploykit\Agent;

const MARK = "\x1edeploykit "; // sets our lines apart from whatever a login script prints

/** A step that did not work. `kind` tells Python which error to raise. Its message holds no secret. */
final class Failure extends \Exception
{
    public string $kind;

    public function __construct(string $message, string $kind = 'step')
    {
        parent::__construct(masked($message));
        $this->kind = $kind;
    }
}

final class Loop
{
    /** @var \Generator[] */
    public static array $tasks = [];
    /** @var resource[] Streams whose data should wake the loop. */
    public static array $watched = [];
    public static array $farewell = [];
    public static float $patience = 10;
    private static bool $attended = true;
    private static string $inbox = '';
    private static Outbox $outbox;
    private static ?\Generator $lastOrdered = null;

    public static function spawn(\Generator $task): \Generator
    {
        return self::$tasks[] = $task;
    }

    public static function say(array $message): void
    {
        if (self::$attended) {
            self::$outbox->add(MARK.encode($message)."\n");
        }
    }

    public static function run(): void
    {
        self::$outbox = new Outbox;
        stream_set_blocking(STDIN, false);
        stream_set_blocking(STDOUT, false);
        for ($heard = now(); ; ) {
            // Looked at before reading: after a freeze, stale requests must not be carried out.
            $silent = now() - $heard > self::$patience;
            if (self::$attended && ($silent || feof(STDIN))) {
                self::goOnAlone();
            } elseif (self::$attended && ($bytes = drain(STDIN)) !== '') {
                $heard = now();
                self::receive($bytes);
            }
            self::idle(self::advance());
        }
    }

    private static function receive(string $bytes): void
    {
        self::$inbox .= $bytes;
        if (strpos($bytes, "\n") === false) {
            return;
        }
        $lines = explode("\n", self::$inbox);
        self::$inbox = array_pop($lines);
        foreach ($lines as $line) {
            $request = json_decode($line);
            if (isset($request->leave)) {
                self::goOnAlone();
            } elseif (! isset($request->id)) {
                self::say(['id' => 0]);
            } elseif ($request->ordered) {
                self::$lastOrdered = self::spawn(self::serve($request, self::$lastOrdered));
            } else {
                self::spawn(self::serve($request, null));
            }
        }
    }

    private static function serve(object $request, ?\Generator $after): \Generator
    {
        yield from finished($after);
        try {
            $results = yield from perform($request->steps, $request->id);
            self::say(['id' => $request->id, 'results' => $results]);
        } catch (\Throwable $e) {
            self::say(['id' => $request->id, 'error' => $e->getMessage(), 'kind' => $e->kind ?? 'step']);
        }
    }

    /** From here on nothing that the deployer sends is read. */
    private static function goOnAlone(): void
    {
        self::$attended = false;
        self::spawn((function () {
            yield from finished(self::$lastOrdered);
            yield from attempt((object) ['steps' => self::$farewell], 0);
            Probe::stopAll();
            exit(0);
        })());
    }

    /** Gives every task a turn, and returns how long the loop may sleep. */
    private static function advance(): float
    {
        static $started;
        $started ??= new \SplObjectStorage;
        $wait = 0.1;
        foreach (self::$tasks as $index => $task) {
            isset($started[$task]) ? $task->next() : $started[$task] = true;
            if ($task->valid()) {
                $wait = min($wait, $task->current());
            } else {
                unset(self::$tasks[$index], $started[$task]);
                $wait = 0;
            }
        }

        return $wait;
    }

    private static function idle(float $seconds): void
    {
        self::$outbox->flush(STDOUT);
        $read = array_filter(
            array_merge(self::$attended ? [STDIN] : [], self::$watched),
            fn ($stream) => is_resource($stream) && ! feof($stream)
        );
        [$write, $except] = [self::$outbox->isEmpty() ? [] : [STDOUT], []];
        $micros = (int) max(0, $seconds * 1e6);
        $read || $write ? @stream_select($read, $write, $except, 0, $micros) : usleep($micros);
    }
}

function now(): float
{
    return hrtime(true) / 1e9;
}

function encode($value): string
{
    return json_encode($value, JSON_INVALID_UTF8_SUBSTITUTE | JSON_UNESCAPED_SLASHES | JSON_PRESERVE_ZERO_FRACTION);
}

/** What a non-blocking stream has ready, up to a megabyte. */
function drain($stream): string
{
    for ($bytes = ''; strlen($bytes) < 1 << 20 && ($more = (string) @fread($stream, 1 << 16)) !== ''; ) {
        $bytes .= $more;
    }

    return $bytes;
}

function pause(float $seconds): \Generator
{
    for ($until = now() + $seconds; ($left = $until - now()) > 0; ) {
        yield $left;
    }
}

function finished(?\Generator $task, float $seconds = INF): \Generator
{
    for ($until = now() + $seconds; in_array($task, Loop::$tasks, true) && now() < $until; ) {
        yield $until - now();
    }
}

set_error_handler(function (int $level, string $message): void {
    if (error_reporting() & $level & ~E_DEPRECATED) {
        throw new Failure($message);
    }
});
error_reporting(E_ALL);
Loop::run();
