import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deploykit.php import tails, tree
from deploykit.php.source import Source, parse_closure


def method(body, head=""):
    return Source(f"<?php {head} class A {{ function m() {{ {body} }} }}".encode()).function("m", 1)


def test_class_names_are_resolved_as_php_resolves_them():
    head = r"namespace App\Jobs; use Lib\{One, Two as Deux}; use Far\Away; use function Lib\three;"
    body = r"new one; new Deux; new Away\Sub; new Three; new \Top; new namespace\Own; new self;"
    made = [n.owner for n in tree.descendants(method(body, head)) if isinstance(n, tree.New)]
    assert made == [
        r"Lib\One",
        r"Lib\Two",
        r"Far\Away\Sub",
        r"App\Jobs\Three",
        r"Top",
        r"App\Jobs\Own",
        r"self",
    ]


def test_comments_and_layout_are_not_part_of_a_method():
    assert method("f(1, 2);").tokens == method("/* why */ f( 1,2, ) ;").tokens
    assert method("f('a b');").tokens != method("f('a  b');").tokens


def test_a_method_with_unknown_syntax_is_not_taken_for_an_empty_one():
    assert method("$this->a +* ;") is None


def test_a_very_long_concatenation_is_read():
    found = tree.descendants(method("return " + " . ".join(["$this->a"] * 3000) + ";"))
    assert sum(isinstance(node, tree.Fetch) for node in found) == 3000


WORDS = """$this -> ?-> :: a $a A ( ) [ ] { } ; , = ?? ??= ? : ... fn => function new class if else
foreach as return try catch finally match switch case default 'a' "$a" null & isset yield static"""


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(WORDS.split()), max_size=10).map(" ".join))
def test_any_code_gives_a_function_or_nothing(body):
    found = parse_closure(f"function () {{ {body}; }}".encode())
    assert found is None or tree.descendants(found)[0] is found


@pytest.mark.parametrize(
    ("body", "is_last"),
    [
        ("$this->release(5);", True),
        ("if ($a) { $this->release(); /* why */ return; } work();", True),
        ("if ($a) { return $this->job?->release(); } work();", True),
        ("try { work(); } catch (E $e) { $this->release(); }", True),
        ("if ($a) { $this->release(); } work();", False),
        ("$this->release(); return work();", False),
        ("foreach ($a as $b) { $this->release(); }", False),
        ("try { return $this->release(); } finally { work(); }", False),
        ("each(function () { return $this->release(); });", False),
    ],
)
def test_a_call_is_last_only_if_nothing_can_run_after_it(body, is_last):
    source = Source(f"<?php class A {{ function handle() {{ {body} }} }}".encode())
    assert list(tails.calls(source, {"$this", "$this->job"}, {"release"})) == [("handle", is_last)]


def test_an_arrow_function_may_end_in_a_comment():
    assert (
        parse_closure(b"fn () => send() // at once").body == parse_closure(b"fn () => send()").body
    )
