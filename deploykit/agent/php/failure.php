<?php

namespace Deploykit\Agent;

/** A step that did not work. `kind` tells Python which error to raise. Its message holds no secret. */
final class Failure extends \Exception
{
    public string $kind;

    public function __construct(string $message, string $kind = 'step')
    {
        parent::__construct(Masking::text($message));
        $this->kind = $kind;
    }

    /** For just after a file function has failed under `@`. */
    public static function cannot(string $what): self
    {
        return new self("cannot $what: ".preg_replace('/^.*: /', '', error_get_last()['message'] ?? 'failed'));
    }
}
