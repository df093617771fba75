<?php

// The facts that an audit is sure to ask for, which would otherwise cost a round trip a level.

namespace Deploykit\Probe;

/** As `code` answers: about the classes that can be queued, and those that they lead to. */
function code_ahead(array $arguments): array
{
    $found = $asked = [];
    $questions = [['app', ''], ['queueables', '']];
    while ($questions) {
        $rows = code_rows($questions);
        $found = array_merge($found, $rows);
        $questions = [];
        foreach ($rows as [$topic, , $answer]) {
            foreach (questions_behind($topic, $answer, $arguments['sources']) as $question) {
                if (! isset($asked[$key = implode(' ', $question)])) {
                    $questions[] = $asked[$key] = $question;
                }
            }
        }
    }

    return with_methods($found);
}

function questions_behind(string $topic, $answer, bool $sources): \Generator
{
    foreach ($topic === 'queueables' ? $answer ?? [] : [] as $name) {
        yield ['class', $name];
    }
    if ($topic !== 'class' || ! $answer || $answer['model'] || ! empty($answer['vendor'])) {
        return;
    }
    foreach ($answer['properties'] as $property) {
        foreach (preg_split('/[|?]/', $property['type'] ?? '') as $type) {
            if (strpos($type, '\\') && strpos($type, '&') === false) {
                yield ['class', $type];
            }
        }
    }
    $methods = (array) $answer['methods'];
    [$handler] = $methods['handle'] ?? $methods['__invoke'] ?? [''];
    foreach (described_methods()[$handler]['parameters'] ?? [] as $parameter) {
        if (isset($parameter['service'])) {
            yield ['recipe', $parameter['service']];
        }
    }
    foreach ($sources ? $answer['digests'] : [] as $file => $digest) {
        if (! preg_match('~^(vendor)?/~', $file)) {
            yield ['source', $file];
        }
    }
}
