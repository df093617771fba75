<?php

// Answering many questions about code in one reply.

namespace Deploykit\Probe;

/** Rows of [topic, name, answer, error]. A question that throws does not stop the others. */
function code_rows(array $questions): array
{
    $found = [];
    autoloaded();
    foreach ($questions as [$topic, $name]) {
        try {
            $found[] = [$topic, $name, call_user_func(__NAMESPACE__.'\about_'.$topic, $name), null];
        } catch (\Throwable $error) {
            $found[] = [$topic, $name, null, for_people(get_class($error).': '.$error->getMessage())];
        }
        // What the container would go on to make saves a round trip for each level.
        foreach (recipes_behind($topic, end($found)[2]) as $behind => $recipe) {
            $found[] = ['recipe', (string) $behind, $recipe, null];
        }
    }

    // A later question may have loaded the file that an earlier class shares.
    foreach ($found as $row => [$topic, $name, $facts, $error]) {
        if ($topic === 'class' && ! $facts && ! $error && class_exists($name, false)) {
            $found[$row][2] = about_class($name);
        }
    }

    return $found;
}

/**
 * The questions that an answer is sure to lead to.
 *
 * @param mixed $answer
 */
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

/** Classes share most methods, through parents and traits, so an answer describes each once. */
function described_methods(): \ArrayObject
{
    static $methods;

    return $methods ??= new \ArrayObject;
}

function with_methods(array $rows): array
{
    return [$rows, (object) described_methods()->exchangeArray([])];
}

/** Its key among the described methods, and its owner, which for a trait's is the class using it. */
function refer_to_method(\ReflectionMethod $method): array
{
    static $keys = []; // every subclass refers to an inherited one again
    $key = &$keys["$method->class::$method->name"];
    if ($key === null || ! isset(described_methods()[$key])) {
        $described = ['owner' => ''] + describe_method($method);
        $key = 'm'.substr(sha1(serialize($described)), 0, 16);
        described_methods()[$key] = $described;
    }

    return [$key, $method->class];
}
