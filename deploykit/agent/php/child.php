<?php

namespace Deploykit\Agent;

/** A process that the agent has started, with pipes that never block. */
final class Child
{
    /** @var resource[] */
    public array $pipes = [];
    public int $pid;
    /** @var resource */
    private $process;
    private ?int $status = null;

    /** Unless `$descriptors` says otherwise it has no input, and both its outputs go to pipe 1. */
    public function __construct(array $argv, array $descriptors, ?string $cwd, array $env)
    {
        clearstatcache(true);
        if ($cwd !== null && ! is_dir($cwd)) {
            throw new Failure("$cwd is not a folder");
        }
        Secrets::watch($cwd, $env);
        // proc_open drops variables whose value is empty, but passes a list's items as they are.
        $variables = $env + ['PWD' => $cwd ?? getcwd()] + getenv();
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

    public function close(): void
    {
        foreach ($this->pipes as $pipe) {
            unset(Loop::$watched[(int) $pipe]);
        }
        if ($this->status() === null) {
            proc_terminate($this->process, Signals::KILL);
        }
        proc_close($this->process);
    }

    private function note(array $state): void
    {
        if (! $state['running']) {
            $this->status = $state['signaled'] ? 128 + $state['termsig'] : $state['exitcode'];
        }
    }
}
