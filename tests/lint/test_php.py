"""The PHP that hosts run follows the rules of `php.py`, and each rule catches its samples."""

from pathlib import Path

import pytest

import deploykit
from tests.lint.php import hidden_branches, too_new, untyped

PACKAGE = Path(deploykit.__file__).parent
RULES = [too_new, untyped, hidden_branches]

SOUND = """<?php
final class Box
{
    /** @var resource */
    private $file;
    private ?int $size = 1_000;

    public function __construct(int ...$sizes) {}

    /**
     * @param mixed $value
     * @return mixed
     */
    public static function keep($value, ?self $into = null)
    {
        try {
            $value ??= (new Box(...[1, 2], ))->size && Box::class;
        } catch (A | B $e) {
            throw $e;
        }
        if (function_exists('fsync')) {
            fsync($into->file);
        }
        return array_map(static fn ($it) => $it ?: static::class, $value);
    }
}
"""
SAMPLES = {
    too_new: [
        "$a?->b;",
        "$a?->b();",
        "echo match ($a) { 1 => 2 };",
        "f(name: 1);",
        "$f = strlen(...);",
        "$a = $b ?? throw new E;",
        "try {} catch (E) {}",
        "echo $a::class;",
        "echo A::{$b};",
        "echo 0o17;",
        "new A()->b();",
        "enum A {}",
        "#[A] function f() {}",
        "function f($a,) {}",
        "$f = function () use ($a,) {};",
        "function f($a = new A) {}",
        "function f(int|string $a) {}",
        "function f(A&B $a) {}",
        "function f(mixed $a) {}",
        "function f(): never {}",
        "class A { function f(): static {} }",
        "class A { function __construct(private int $a) {} }",
        "class A { public readonly int $a; }",
        "class A { public int $a { get => 1; } }",
        "class A { const int B = 1; }",
        "class A { final const B = 1; }",
        "trait A { const B = 1; }",
        "str_contains($a, 'b');",
        r"\array_is_list($a);",
        r"$a = new \WeakMap;",
        "function (",
    ],
    untyped: [
        "function f($a): void {}",
        "function f(int $a) {}",
        "/** @param int $ab */ function f($a): void {}",
        "/** @param $a */ function f($a): void {}",
        "class A { public function f(...$a): void {} }",
        "class A { private $a; }",
    ],
    hidden_branches: ["$a && f();", "$a || f();", "($a or f());", "$a ? f() : g();", "$a ?? f();"],
}


@pytest.mark.parametrize("rule", RULES)
def test_the_php_that_hosts_run(rule):
    sources = {file: file.read_text(encoding="utf-8") for file in sorted(PACKAGE.rglob("*.php"))}

    found = [f"{it.relative_to(PACKAGE)} {fault}" for it in sources for fault in rule(sources[it])]

    assert sources
    assert not found, "\n".join(found)


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_catches_each_of_its_samples_and_passes_sound_code(rule):
    assert [code for code in SAMPLES[rule] if not list(rule(f"<?php {code}"))] == []
    assert list(rule(SOUND)) == []
