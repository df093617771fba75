<?php

namespace Deploykit\Agent;

/** Steps that run shell scripts. */
final class Scripts
{
    private const OUTPUT_KEPT = 1 << 20;
    private const SHELL = ['setsid', 'sh', '-ec', 'eval "unset DEPLOYKIT_SCRIPT; $DEPLOYKIT_SCRIPT"'];
    private const FETCH =
        '$c = stream_context_create(["http" => json_decode(getenv("OPTIONS"), true) + ["ignore_errors" => true]]);'
        .'$s = @fopen(getenv("URL"), "r", false, $c);'
        .'$h = $s ? preg_grep("~^HTTP/~", stream_get_meta_data($s)["wrapper_data"]) : [];'
        .'echo $h ? explode(" ", end($h))[1] : preg_replace("~^.*: ~s", "", error_get_last()["message"]);';

    /** @var Child[] The scripts that `interrupt` ends, by pid. */
    private static array $interruptible = [];
    private static int $interruptions = 0;
    private static Turns $turns;
    /** @var bool[] By the name of the row. */
    private static array $failed = [];

    public static function run(
        Runner $runner,
        object $script,
        bool $stream,
        bool $check,
        bool $interruptible
    ): \Generator {
        $env = (array) $script->env;
        $child = new Child(self::SHELL, [], $script->cwd, ['DEPLOYKIT_SCRIPT' => $script->text] + $env);
        if ($interruptible) {
            self::$interruptible[$child->pid] = $child;
        }
        $output = '';
        $unsaid = new MaskedLines;
        do {
            // The exit ends it, not the end of output: a daemon that it started may hold the pipe.
            yield feof($child->pipes[1]) ? 0.001 : 0.05;
            $status = $child->status();
            $bytes = read_ready($child->pipes[1]);
            $output = substr($output.$bytes, -self::OUTPUT_KEPT - Masking::CONTEXT);
            if ($stream && $lines = $unsaid->take($bytes, $status !== null)) {
                Deployer::show($runner->request, $lines);
            }
        } while ($status === null);
        $child->close();
        unset(self::$interruptible[$child->pid]);
        // Only a script of ours that has worked prints data. The app's and the user's are given variables.
        $isData = $status === 0 && ! $stream && ! $env;
        $output = $isData ? substr($output, -self::OUTPUT_KEPT) : Masking::tail($output, self::OUTPUT_KEPT);
        if ($check && $status !== 0) {
            throw new Failure(trim($output) ?: "exit status $status", 'script');
        }

        return ['status' => $status, 'output' => $output];
    }

    /** Lets the deployer send a row of steps without waiting for each. */
    public static function inTurn(Runner $runner, string $row, object $step): \Generator
    {
        self::$turns ??= new Turns;

        return self::$turns->take(self::unlessRowHasEnded($runner, $row, $step, self::$interruptions));
    }

    /** Ends the builds and hooks that are running, with all that they started. */
    public static function interrupt(): \Generator
    {
        self::$interruptions++;
        foreach ([Signals::TERM, Signals::KILL] as $signal) {
            foreach (self::$interruptible as $child) {
                Signals::send(-$child->pid, $signal);
            }
            $until = now() + 1;
            while (self::$interruptible && now() < $until) {
                yield 0.01;
            }
        }
    }

    /** The HTTP status of a URL, after redirects, or why there is none. It needs only PHP. */
    public static function fetch(Runner $runner, string $url, object $options): \Generator
    {
        $env = ['URL' => $url, 'OPTIONS' => encode($options), 'PHP' => PHP_BINARY, 'CODE' => self::FETCH];
        $script = (object) ['text' => '"$PHP" -d allow_url_fopen=1 -r "$CODE"', 'cwd' => null, 'env' => $env];
        $ran = yield from self::run($runner, $script, false, false, true);

        return trim($ran['output']);
    }

    private static function unlessRowHasEnded(Runner $runner, string $row, object $step, int $interruptions): \Generator
    {
        if ((self::$failed[$row] ?? false) || $interruptions !== self::$interruptions) {
            return null;
        }
        self::$failed[$row] = true; // in case it throws
        $result = yield from $runner->one($step);
        self::$failed[$row] = is_array($result) && $result['status'] !== 0;

        return $result;
    }
}
