"""The parser and the typing rules, held to a real PHP."""

import base64
import contextlib
import math
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deploykit.php.types import Fit, alike, alternatives, fit
from deploykit.php.unserialize import (
    MAX_BYTES,
    MAX_DEPTH,
    EnumCase,
    LimitExceeded,
    Object,
    UnserializeError,
    unmangle,
    unserialize,
)

quick = settings(derandomize=True, database=None, deadline=None, max_examples=200)

PROGRAM = r"""
error_reporting(E_ALL & ~E_DEPRECATED);
eval(<<<'PHP'
enum Suit { case Hearts; case Spades; }
class Base { public function __construct(private $inherited) {} }
class Box extends Base {
    public function __construct($a, public $open, protected $guarded, private $hidden) {
        parent::__construct($a);
    }
}
class Legacy implements Serializable {
    public function __construct(private $inside, private $raw = false) {}
    public function serialize() { return $this->raw ? $this->inside : serialize($this->inside); }
    public function unserialize($data) {}
}
PHP);
while ($line = fgets(STDIN)) echo base64_encode(serialize(eval($line))), "\n";
"""


@pytest.fixture(scope="module")
def serialize(php):
    """What PHP writes for the value that a line of code returns."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([php, "-r", PROGRAM], text=True, **pipes) as process:

        def run(code):
            print(code, file=process.stdin, flush=True)
            return base64.b64decode(process.stdout.readline(), validate=False)

        yield run


def literal(value):
    match value:
        case None | bool():
            return str(value).replace("None", "null")
        case int():
            return f"(int) '{value}'"
        case float():
            return repr(value).upper()
        case bytes():
            return f"hex2bin('{value.hex()}')"
        case EnumCase(enum, case):
            return f"{enum}::{case}"
        case Object(fields=fields):
            return f"new Box({', '.join(map(literal, fields.values()))})"
    return f"[{', '.join(f'{literal(k)} => {literal(v)}' for k, v in value.items())}]"


def comparable(value):
    if isinstance(value, Object):
        return value.name, comparable(value.fields)
    if isinstance(value, dict):
        return [(key, comparable(item)) for key, item in value.items()]
    return repr(value)


def box(*values):
    keys = (b"\0Base\0inherited", b"open", b"\0*\0guarded", b"\0Box\0hidden")
    return Object("Box", dict(zip(keys, values, strict=True)))


integers = st.integers(-(2**63), 2**63 - 1)
lookalikes = st.sampled_from([b'";i:1;', b'O:3:"Box":0:{}', b"}", 'żółć";'.encode()])
scalars = st.none() | st.booleans() | integers | st.floats() | st.binary(max_size=12) | lookalikes
keys = integers | st.binary(max_size=6).map(lambda key: b"k" + key)
values = st.recursive(
    scalars | st.sampled_from([EnumCase("Suit", "Hearts"), EnumCase("Suit", "Spades")]),
    lambda inner: st.dictionaries(keys, inner, max_size=4) | st.builds(box, *[inner] * 4),
    max_leaves=12,
)


@quick
@given(values)
def test_it_reads_what_php_writes(serialize, value):
    assert comparable(unserialize(serialize(f"return {literal(value)};"))) == comparable(value)


@quick
@given(values, st.data())
def test_every_truncation_is_refused(serialize, value, data):
    written = serialize(f"return {literal(value)};")
    with pytest.raises(UnserializeError):
        unserialize(written[: data.draw(st.integers(0, len(written) - 1))])


PIECES = b'a:1:{ a:2:{ } i:0; i:1; N; r:1; R:2; r:0; O:1:"A":1:{ C:1:"A":4:{ s:1:" "; E:3:"A:b";'
pieces = st.sampled_from(PIECES.split())


@quick
@given(st.binary() | st.lists(pieces | st.binary(max_size=2)).map(b"".join))
def test_arbitrary_bytes_give_a_value_or_our_own_error(data):
    with contextlib.suppress(UnserializeError):
        found = unserialize(data)
        assert found is None or isinstance(found, int | float | bytes | dict | Object | EnumCase)


@quick
@given(values)
def test_references_find_their_object_whatever_comes_before(serialize, filler):
    found = unserialize(
        serialize(
            f"$a = [1]; $b = new Box(1, 2, 3, 4); $b->open = $b; $c = new stdClass;"
            f"return [{literal(filler)}, &$a, &$a, new Legacy([$c, 7]), $b, $b, $c];"
        )
    )
    assert found[1] is found[2]
    assert found[4] is found[5] is found[4].fields[b"open"]
    assert found[6] is found[3].fields[0][0]


def test_a_serializable_body_in_its_own_format_stays_bytes(serialize):
    found = unserialize(serialize("return [new Legacy('i:1;}x', true), 5];"))
    assert (found[0].custom, found[0].fields, found[1]) == (b"i:1;}x", {}, 5)


def test_special_floats_are_read(serialize):
    found = unserialize(serialize("return [INF, -INF, NAN, -0.0, 1e100];"))
    assert list(map(repr, found.values())) == list(
        map(repr, [math.inf, -math.inf, math.nan, -0.0, 1e100])
    )


def test_keys_give_their_scope():
    assert list(map(unmangle, ["a", "\0*\0a", "\0A\\B\0a"])) == [
        (None, "a"),
        ("*", "a"),
        ("A\\B", "a"),
    ]


def test_nesting_is_read_as_deep_as_php_reads_it_and_no_deeper():
    def nested(depth):
        return b"a:1:{i:0;" * depth + b"N;" + b"}" * depth

    assert isinstance(unserialize(nested(MAX_DEPTH)), dict)
    with pytest.raises(LimitExceeded, match="4096 levels"):
        unserialize(nested(MAX_DEPTH + 1))


def test_input_past_the_size_limit_is_refused():
    with pytest.raises(LimitExceeded, match="64 MB"):
        unserialize(bytes(MAX_BYTES + 1))


def test_an_error_never_quotes_the_data():
    with pytest.raises(UnserializeError) as error:
        unserialize(b's:99:"hunter2";')
    assert "hunter2" not in str(error.value)


SAMPLES = [None, True, False, 0, 1, 42, 2**53 + 1, 1.0, 19.75, 0.1 + 0.2, 1e-7, 1e30, math.inf]
SAMPLES += b"|0|42|00042| 42|42 |4.0|4.5|1e3|4x|no|9223372036854775808".split(b"|")
TYPES = "int float string bool ?int int|float int|string float|string int|bool int|false array"


@pytest.mark.parametrize("strict", [True, False], ids=["unserialize", "reflection"])
@pytest.mark.parametrize("declared", TYPES.split())
def test_assignments_go_as_they_do_in_php(serialize, declared, strict):
    name = f"C{abs(hash((declared, strict)))}"
    serialize(f"class {name} {{ public {declared} $p; }}")
    for value in SAMPLES:
        if strict:
            head = f'O:{len(name)}:"{name}":1:{{s:1:"p";'
            code = f"$o = unserialize('{head}'.serialize({literal(value)}).'}}');"
        else:
            code = (
                f"(new ReflectionProperty($o = new {name}, 'p'))->setValue($o, {literal(value)});"
            )
        got = unserialize(serialize(f"try {{ {code} return [$o->p]; }} catch (TypeError) {{}}"))
        expected = Fit.REFUSED if got is None else Fit.KEPT if alike(got[0], value) else Fit.ALTERED
        assert fit(value, alternatives(declared), strict=strict) is expected, value
