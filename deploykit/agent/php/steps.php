<?php

namespace Deploykit\Agent;

// A step is {"do": NAME, ...}. Its other fields go to the handler's parameters of the same names.
const STEPS = [
    'configure' => [Deployer::class, 'configure'],
    'when_alone' => [Deployer::class, 'whenAlone'],
    'when_left' => [Deployer::class, 'whenLeft'],
    'before_leaving' => [Deployer::class, 'beforeLeaving'],
    'detach' => [Deployer::class, 'detach'],

    'attempt' => [Control::class, 'attempt'],
    'rescue' => [Control::class, 'rescue'],
    'or_none' => [Control::class, 'orNone'],
    'branch' => [Control::class, 'branch'],
    'expect' => [Control::class, 'expect'],
    'feed' => [Control::class, 'feed'],
    'until' => [Control::class, 'until'],
    'poll' => [Control::class, 'poll'],
    'once' => [Control::class, 'once'],
    'within' => [Control::class, 'within'],
    'every' => [Control::class, 'every'],

    'run' => [Scripts::class, 'run'],
    'in_turn' => [Scripts::class, 'inTurn'],
    'interrupt' => [Scripts::class, 'interrupt'],
    'fetch' => [Scripts::class, 'fetch'],

    'start_probe' => [Probes::class, 'start'],
    'ask' => [Probes::class, 'ask'],

    'lock' => [Locks::class, 'lock'],
    'unlock' => [Locks::class, 'unlock'],
    'await_unlock' => [Locks::class, 'awaitUnlock'],
    'hold_file' => [Locks::class, 'holdFile'],

    'append' => [Files::class, 'append'],
    'put' => [Files::class, 'put'],
    'keep' => [Files::class, 'keep'],
    'receive' => [Files::class, 'receive'],
    'read_all' => [Files::class, 'readAll'],
    'extend' => [Files::class, 'extend'],
    'try_link' => [Files::class, 'tryLink'],
    'remove' => [Files::class, 'remove'],

    'wrap' => [Wrappers::class, 'wrap'],
    'unwrap' => [Wrappers::class, 'unwrap'],
    'follow' => [Wrappers::class, 'follow'],
    'unfollow' => [Wrappers::class, 'unfollow'],

    'processes' => [Processes::class, 'withAncestors'],
    'every_process' => [Processes::class, 'all'],
    'ended' => [Processes::class, 'ended'],
    'await_exit' => [Processes::class, 'awaitExit'],
    'look_for' => [Processes::class, 'lookFor'],

    'signal_sleepers' => [Signals::class, 'toSleepers'],
    'signal_once' => [Signals::class, 'once'],
    'knock' => [Signals::class, 'knock'],

    'linger' => [Guard::class, 'linger'],
    'changed' => [Guard::class, 'changed'],
    'keep_watch' => [Guard::class, 'keepWatch'],

    'begin_watch' => [Watch::class, 'begin'],
    'look_at_jobs' => [Watch::class, 'look'],
    'park_stopped' => [Watch::class, 'park'],
    'watch_alone' => [Watch::class, 'alone'],

    'replace_horizon' => [Horizon::class, 'replace'],

    'statement_log' => [StatementLog::class, 'read'],
    'only_additions' => [StatementLog::class, 'onlyAdditions'],

    'read_logs' => [Logs::class, 'read'],

    'keep_secrets' => [Secrets::class, 'keep'],
    'find_secrets' => [Secrets::class, 'find'],
];

/**
 * Carries out the steps of one request. A handler that has steps of its own asks for `$runner`.
 * One that has to wait is a generator: see Loop.
 */
final class Runner
{
    /** @var \ReflectionParameter[][] By the name of the step. */
    private static array $parameters = [];
    /** The request's id, or 0 for work that nobody waits for. */
    public int $request;

    public function __construct(int $request = 0)
    {
        $this->request = $request;
    }

    public function one(object $step): \Generator
    {
        $handler = STEPS[$step->do];
        $result = $handler(...$this->arguments($step, $handler));

        return $result instanceof \Generator ? yield from $result : $result;
    }

    /** Gives the results. The first step that fails ends it. */
    public function all(array $steps): \Generator
    {
        $results = [];
        foreach ($steps as $step) {
            $results[] = yield from $this->one($step);
        }

        return $results;
    }

    /** Runs every step, whether or not the one before it worked. Gives the errors. */
    public function attempt(array $steps): \Generator
    {
        $errors = [];
        foreach ($steps as $step) {
            try {
                yield from $this->one($step);
            } catch (\Throwable $e) {
                $errors[] = $e->getMessage();
            }
        }

        return $errors;
    }

    private function arguments(object $step, array $handler): array
    {
        $given = ['runner' => $this] + (array) $step;
        $arguments = [];
        self::$parameters[$step->do] ??= (new \ReflectionMethod(...$handler))->getParameters();
        foreach (self::$parameters[$step->do] as $parameter) {
            if (array_key_exists($parameter->name, $given)) {
                $arguments[] = $given[$parameter->name];
            } elseif ($parameter->isOptional()) {
                $arguments[] = $parameter->getDefaultValue();
            } else {
                throw new Failure("the step $step->do lacks $parameter->name");
            }
        }

        return $arguments;
    }
}
