<?php

// The agent's child processes: shell scripts and probes.

namespace Deploykit\Agent;

const OUTPUT_KEPT = 1 << 20;
const PRINTED_KEPT = 2000;

final class Child
{
    /** @var Child[] The scripts that `interrupt` ends. */
    public static array $interruptible = [];
    public static int $interruptions = 0;
    public array $pipes = [];
    public int $pid;
    private $process;
    private ?int $status = null;

    public function __construct(array $argv, array $descriptors, ?string $cwd, object $env)
    {
        clearstatcache(true);
        if ($cwd !== null && ! is_dir($cwd)) {
            throw new Failure("$cwd is not a folder");
        }
        Secrets::watch($cwd, (array) $env);
        // proc_open drops variables whose value is empty, but passes a list's items as they are.
        $variables = (array) $env + ['PWD' => $cwd ?? getcwd()] + getenv();
        $variables = array_map(fn ($name, $value) => "$name=$value", array_keys($variables), $variables);
        $descriptors += [['file', '/dev/null', 'r'], ['pipe', 'w'], ['redirect', 1]];
        ksort($descriptors);
        $this->process = proc_open($argv, $descriptors, $this->pipes, $cwd, $variables);
        $state = proc_get_status($this->process);
        $this->pid = $state['pid'];
        $this->note($state);
        foreach ($this->pipes as $number => $pipe) {
            stream_set_blocking($pipe, false);
            if ($descriptors[$number][1] === 'w') {
                Loop::$watched[(int) $pipe] = $pipe;
            }
        }
    }

    /** The exit status, or null while it runs. */
    public function status(): ?int
    {
        if ($this->status === null) {
            $this->note(proc_get_status($this->process));
        }

        return $this->status;
    }

    private function note(array $state): void
    {
        if (! $state['running']) {
            $this->status = $state['signaled'] ? 128 + $state['termsig'] : $state['exitcode'];
        }
    }

    public function close(): void
    {
        foreach ($this->pipes as $pipe) {
            unset(Loop::$watched[(int) $pipe]);
        }
        if ($this->status() === null) {
            proc_terminate($this->process, 9);
        }
        proc_close($this->process);
    }
}

function run(object $step, int $request): \Generator
{
    $script = $step->script;
    $env = (object) (['DEPLOYKIT_SCRIPT' => $script->text] + (array) $script->env);
    $shell = ['setsid', 'sh', '-ec', 'eval "unset DEPLOYKIT_SCRIPT; $DEPLOYKIT_SCRIPT"'];
    $child = new Child($shell, [], $script->cwd, $env);
    if ($step->interruptible) {
        Child::$interruptible[$child->pid] = $child;
    }
    [$output, $unsaid] = ['', new Lines];
    do {
        // The exit ends it, not the end of output: a daemon that it started may hold the pipe.
        yield feof($child->pipes[1]) ? 0.001 : 0.05;
        $status = $child->status();
        $bytes = drain($child->pipes[1]);
        $output = substr($output.$bytes, -OUTPUT_KEPT - CONTEXT);
        if ($step->stream && $lines = $unsaid->take($bytes, $status !== null)) {
            Loop::say(['id' => $request, 'lines' => $lines]);
        }
    } while ($status === null);
    $child->close();
    unset(Child::$interruptible[$child->pid]);
    // Only a script of ours that has worked prints data. The app's and the user's are given variables.
    $isData = $status === 0 && ! $step->stream && ! (array) $script->env;
    $output = $isData ? substr($output, -OUTPUT_KEPT) : masked_tail($output, OUTPUT_KEPT);
    if ($step->check && $status !== 0) {
        throw new Failure(trim($output) ?: "exit status $status", 'script');
    }

    return ['status' => $status, 'output' => $output];
}

/** Lets the deployer send a row of steps without waiting for each. */
function in_turn(object $step, int $request): \Generator
{
    static $waiting = [], $failed = [];
    [$waiting[], $interruptions] = [$step, Child::$interruptions];
    try {
        while ($waiting[0] !== $step) {
            yield 0.001;
        }
        if (($failed[$step->row] ?? false) || $interruptions !== Child::$interruptions) {
            return null;
        }
        $failed[$step->row] = true;
        [$result] = yield from perform([$step->step], $request);
        $failed[$step->row] = is_array($result) && $result['status'] !== 0;

        return $result;
    } finally {
        array_shift($waiting);
    }
}

/** Ends the builds and hooks that are running, with all that they started. */
function interrupt(): \Generator
{
    Child::$interruptions++;
    foreach ([15, 9] as $signal) {
        foreach (Child::$interruptible as $child) {
            send_signal(-$child->pid, $signal);
        }
        for ($until = now() + 1; Child::$interruptible && now() < $until; ) {
            yield 0.01;
        }
    }
}

final class Probe
{
    public static array $command;
    public static array $sources;
    /** @var Probe[] */
    public static array $named = [];
    private object $launch;
    private ?Child $child = null;
    private Outbox $unsent;
    private string $printed = '';
    private array $queue = [];

    public function __construct(object $launch)
    {
        $this->launch = $launch;
    }

    public static function stopAll(): void
    {
        array_map(fn (Probe $probe) => $probe->stop(), self::$named);
    }

    public function stop(): void
    {
        if ($this->child) {
            $this->child->close();
            $this->child = null;
        }
    }

    /** One question at a time, in the order asked. */
    public function ask(string $question, object $arguments, float $seconds): \Generator
    {
        $this->queue[] = $turn = new \stdClass;
        try {
            while ($this->queue[0] !== $turn) {
                yield 0.001;
            }
            if (! $this->child) {
                yield from $this->boot();
            }
            $this->unsent = new Outbox(encode([$question, $arguments])."\n");

            return yield from $this->answer($seconds, 'died');
        } finally {
            array_shift($this->queue);
        }
    }

    private function boot(): \Generator
    {
        try {
            $descriptors = [3 => ['pipe', 'r'], 4 => ['pipe', 'w']];
            $argv = array_merge([PHP_BINARY], self::$command);
            $this->child = new Child($argv, $descriptors, $this->launch->folder, $this->launch->env);
        } catch (Failure $e) {
            throw new Failure($e->getMessage(), 'boot');
        }
        [$this->unsent, $this->printed] = [new Outbox(encode(self::$sources)."\n"), ''];
        yield from $this->answer(60, 'boot');
    }

    private function answer(float $seconds, string $death): \Generator
    {
        $pipes = $this->child->pipes;
        for ([$line, $until] = ['', now() + $seconds]; ; yield $this->unsent->isEmpty() ? 0.05 : 0.0005) {
            if (! $this->child) {
                throw new Failure('the probe was stopped', $death);
            }
            $this->unsent->flush($pipes[3]);
            $this->printed = substr($this->printed.drain($pipes[1]), -PRINTED_KEPT - CONTEXT);
            $line .= drain($pipes[4]);
            if (substr($line, -1) === "\n") {
                break;
            }
            if (feof($pipes[4]) || now() > $until) {
                $this->stop();
                $why = now() > $until ? "no answer within $seconds s" : (trim(masked_tail($this->printed, PRINTED_KEPT)) ?: 'PHP ended');
                throw new Failure($why, $death);
            }
        }
        $reply = json_decode($line, false, 4096);
        if (isset($reply->fatal)) {
            $this->stop();
            throw new Failure($reply->fatal, $death);
        }
        if (isset($reply->error)) {
            throw new Failure($reply->error, 'probe');
        }

        return with_masked($reply->answer, $reply->messages ?? []);
    }
}

function start_probe(object $step): void
{
    if (isset(Probe::$named[$step->name])) {
        Probe::$named[$step->name]->stop();
    }
    Probe::$named[$step->name] = new Probe($step);
}

function ask(object $step): \Generator
{
    return Probe::$named[$step->probe]->ask($step->question, $step->arguments, $step->seconds);
}
