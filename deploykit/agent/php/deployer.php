<?php

namespace Deploykit\Agent;

/** The conversation with the deploying machine, a line of JSON at a time, and what follows its end. */
final class Deployer
{
    private const MARK = "\x1edeploykit "; // sets our lines apart from whatever a login script prints

    private static bool $present = true;
    private static float $patience = 10;
    private static array $farewell = [];
    private static array $lastSteps = [];
    private static array $firstSteps = [];
    private static string $log = '';
    private static int $roomInLog = 0;
    private static string $inbox = '';
    private static Outbox $outbox;
    private static ?\Generator $lastOrdered = null;
    /** @var resource[] They keep other files from getting the numbers of STDOUT and STDERR. */
    private static array $placeholders = [];

    public static function serve(): void
    {
        self::$outbox = new Outbox;
        stream_set_blocking(STDIN, false);
        stream_set_blocking(STDOUT, false);
        $heard = now();
        while (true) {
            // Looked at before reading: after a freeze, stale requests must not be carried out.
            $silent = now() - $heard > self::$patience;
            if (self::$present && ($silent || feof(STDIN))) {
                self::goOnAlone();
            } elseif (self::$present && ($bytes = read_ready(STDIN)) !== '') {
                $heard = now();
                self::receive($bytes);
            }
            $wait = Loop::advance();
            self::$outbox->flush(STDOUT);
            Loop::sleep($wait, self::$present ? [STDIN] : [], self::$outbox->isEmpty() ? [] : [STDOUT]);
        }
    }

    public static function tell(array $message): void
    {
        if (self::$present) {
            self::$outbox->add(self::MARK.encode($message)."\n");
        }
    }

    /** Lines that a script has printed. With nobody to read them, they are written down. */
    public static function show(int $request, array $lines): void
    {
        self::tell(['id' => $request, 'lines' => $lines]);
        $fits = fn (string $line) => (self::$roomInLog -= strlen(encode($line)) + 40) > 0;
        if (! self::$present && $kept = array_filter($lines, $fits)) {
            $append = ['do' => 'append', 'path' => self::$log, 'entry' => (object) ['alone' => $kept]];
            (new Runner)->attempt([(object) $append])->current();
        }
    }

    public static function configure(float $patience, array $probeCommand, array $probeSources): void
    {
        self::$patience = $patience;
        Probe::$command = $probeCommand;
        Probe::$sources = $probeSources;
    }

    public static function whenAlone(array $steps): void
    {
        self::$farewell = $steps;
    }

    public static function whenLeft(array $steps, string $log, int $room): void
    {
        [self::$firstSteps, self::$log, self::$roomInLog] = [$steps, $log, $room];
    }

    public static function beforeLeaving(array $steps): void
    {
        self::$lastSteps = $steps;
    }

    /** Ends our output, so that whoever started us need not wait for the rest. */
    public static function detach(): \Generator
    {
        yield from Loop::pause(0.02); // for the last reply to leave
        if (! self::$placeholders) {
            fclose(STDOUT);
            fclose(STDERR);
            self::$placeholders = [fopen('/dev/null', 'w'), fopen('/dev/null', 'w')];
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
                self::tell(['id' => 0]);
            } elseif ($request->ordered) {
                self::$lastOrdered = Loop::spawn(self::answer($request, self::$lastOrdered));
            } else {
                Loop::spawn(self::answer($request, null));
            }
        }
    }

    private static function answer(object $request, ?\Generator $after): \Generator
    {
        yield from Loop::await($after);
        try {
            $results = yield from (new Runner($request->id))->all($request->steps);
            self::tell(['id' => $request->id, 'results' => $results]);
        } catch (\Throwable $e) {
            self::tell(['id' => $request->id, 'error' => $e->getMessage(), 'kind' => $e->kind ?? 'step']);
        }
    }

    /** From here on nothing that the deployer sends is read. */
    private static function goOnAlone(): void
    {
        self::$present = false;
        Loop::spawn(self::finish());
    }

    private static function finish(): \Generator
    {
        yield from (new Runner)->attempt(self::$firstSteps);
        yield from Loop::await(self::$lastOrdered);
        yield from (new Runner)->attempt(self::$farewell);
        yield from (new Runner)->attempt(self::$lastSteps);
        Probes::stopAll();
        exit(0);
    }
}
