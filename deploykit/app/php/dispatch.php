<?php

// Passing each question to the function of its name, and sending back the answer.

namespace Deploykit\Probe;

/** @param resource $questions */
function serve($questions): void
{
    reply(['answer' => true]);
    while ($line = fgets($questions)) {
        [$question, $given] = json_decode($line, true);
        try {
            drop_idle_connections();
            $answer = answer($question, $given);
            reply(['answer' => $answer, 'messages' => array_values(messages()->exchangeArray([]))]);
            unset($answer);
        } catch (\Throwable $e) {
            reply(['error' => ($e instanceof OddSetting ? '' : get_class($e).': ').$e->getMessage()]);
        }
    }
}

/**
 * Gives each argument to the parameter of its name, which PHP 7.4 cannot do itself.
 *
 * @return mixed
 */
function answer(string $question, array $given)
{
    $parameters = parameters_of($question);
    if ($unknown = array_keys(array_diff_key($given, $parameters))) {
        throw new \InvalidArgumentException("The question $question takes no argument $unknown[0].");
    }
    $values = [];
    foreach ($parameters as $name => $parameter) {
        if (array_key_exists($name, $given)) {
            $values[] = $given[$name];
        } elseif ($parameter->isOptional()) {
            $values[] = $parameter->getDefaultValue();
        } else {
            throw new \InvalidArgumentException("The question $question needs the argument $name.");
        }
    }

    return (__NAMESPACE__.'\\'.$question)(...$values);
}

/**
 * By the name that Python uses: `only_reserved` is `$onlyReserved`.
 *
 * @return array<string, \ReflectionParameter>
 */
function parameters_of(string $question): array
{
    if (! in_array($question, \Deploykit\QUESTIONS, true)) {
        throw new \InvalidArgumentException("There is no question $question.");
    }
    $parameters = [];
    foreach ((new \ReflectionFunction(__NAMESPACE__.'\\'.$question))->getParameters() as $parameter) {
        $parameters[strtolower(preg_replace('/[A-Z]/', '_$0', $parameter->name))] = $parameter;
    }

    return $parameters;
}

function reply(array $reply): void
{
    static $answers;
    $answers ??= fopen('php://fd/4', 'w');
    $flags = JSON_INVALID_UTF8_SUBSTITUTE | JSON_PRESERVE_ZERO_FRACTION | JSON_UNESCAPED_SLASHES;
    $line = json_encode($reply, $flags) ?: json_encode(['error' => json_last_error_msg()]);
    fwrite($answers, $line."\n");
}

/** For a message that is to be a whole string of an answer: the agent then masks its secrets. */
function for_people(string $message): string
{
    return messages()[$message] = $message;
}

function messages(): \ArrayObject
{
    static $messages;

    return $messages ??= new \ArrayObject;
}
