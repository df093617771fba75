<?php

namespace Deploykit\Agent;

/** Steps that put questions to the app. */
final class Probes
{
    /** @var Probe[] */
    private static array $named = [];

    public static function start(string $name, string $folder, object $env): void
    {
        if (isset(self::$named[$name])) {
            self::$named[$name]->stop();
        }
        self::$named[$name] = new Probe($folder, (array) $env);
    }

    public static function ask(string $probe, string $question, object $arguments, float $seconds): \Generator
    {
        return self::$named[$probe]->ask($question, $arguments, $seconds);
    }

    public static function stopAll(): void
    {
        foreach (self::$named as $probe) {
            $probe->stop();
        }
    }
}

/** A PHP process that boots one release when it is first asked, and again if it has died. */
final class Probe
{
    private const PRINTED = 1;
    private const QUESTIONS = 3;
    private const ANSWERS = 4;
    private const PRINTED_KEPT = 2000;
    private const BOOT_SECONDS = 60;

    public static array $command;
    public static array $sources;
    private string $folder;
    private array $env;
    private Turns $turns;
    private ?Child $child = null;
    private Outbox $unsent;
    private string $printed = '';

    public function __construct(string $folder, array $env)
    {
        $this->folder = $folder;
        $this->env = $env;
        $this->turns = new Turns;
    }

    public function ask(string $question, object $arguments, float $seconds): \Generator
    {
        return $this->turns->take($this->exchange($question, $arguments, $seconds));
    }

    public function stop(): void
    {
        if ($this->child) {
            $this->child->close();
            $this->child = null;
        }
    }

    private function exchange(string $question, object $arguments, float $seconds): \Generator
    {
        if (! $this->child) {
            yield from $this->boot();
        }
        $this->unsent = new Outbox(encode([$question, $arguments])."\n");

        return yield from $this->answer($seconds, 'died');
    }

    private function boot(): \Generator
    {
        try {
            $descriptors = [self::QUESTIONS => ['pipe', 'r'], self::ANSWERS => ['pipe', 'w']];
            $this->child = new Child([PHP_BINARY, ...self::$command], $descriptors, $this->folder, $this->env);
        } catch (Failure $e) {
            throw new Failure($e->getMessage(), 'boot');
        }
        $this->unsent = new Outbox(encode(self::$sources)."\n");
        $this->printed = '';
        yield from $this->answer(self::BOOT_SECONDS, 'boot');
    }

    /** `$death` is the kind of the failure, should the process end. */
    private function answer(float $seconds, string $death): \Generator
    {
        $line = yield from $this->nextLine($seconds, $death);
        $reply = json_decode($line, false, 4096);
        if (isset($reply->fatal)) {
            $this->stop();
            throw new Failure($reply->fatal, $death);
        }
        if (isset($reply->error)) {
            throw new Failure($reply->error, 'probe');
        }

        return Masking::inAnswer($reply->answer, $reply->messages ?? []);
    }

    private function nextLine(float $seconds, string $death): \Generator
    {
        $pipes = $this->child->pipes;
        $line = '';
        $until = now() + $seconds;
        while ($this->child) {
            $this->unsent->flush($pipes[self::QUESTIONS]);
            $printed = $this->printed.read_ready($pipes[self::PRINTED]);
            $this->printed = substr($printed, -self::PRINTED_KEPT - Masking::CONTEXT);
            $line .= read_ready($pipes[self::ANSWERS]);
            if (substr($line, -1) === "\n") {
                return $line;
            }
            if (feof($pipes[self::ANSWERS]) || now() > $until) {
                $this->stop();
                throw new Failure(now() > $until ? "no answer within $seconds s" : $this->lastWords(), $death);
            }
            if (! $this->unsent->isEmpty()) {
                Loop::$full[] = $pipes[self::QUESTIONS];
            }
            yield 0.05;
        }

        throw new Failure('the probe was stopped', $death);
    }

    private function lastWords(): string
    {
        return trim(Masking::tail($this->printed, self::PRINTED_KEPT)) ?: 'PHP ended';
    }
}
