"""The rewriter, held to a real PHP that has both the old classes and the new."""

import base64
import json
import subprocess
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deploykit.php.unserialize import unmangle
from deploykit.renames import journal
from deploykit.renames.payloads import Payloads
from deploykit.renames.seals import Seals
from deploykit.renames.table import BadRename, RenameTable

quick = settings(derandomize=True, database=None, deadline=None, max_examples=200)

RENAMES = RenameTable.parse(
    {
        r"App\Jobs\Bill": r"App\Billing\InvoiceÜber",
        "App\\Old\\": "Lib\\",
        r"App\Jobs\Bill::$open": "$o",
        r"App\Billing\InvoiceÜber::$hidden": "$concealed",
        r"App\Old\Base::$inherited": "$handedDown",
        r"App\Old\Suit::Hearts": "Cups",
    }
)
OLD = {"job": r"App\Jobs\Bill", "space": r"App\Old", "case": "Hearts"}
NEW = {"job": r"App\Billing\InvoiceÜber", "space": "Lib", "case": "Cups"}

PROGRAM = r"""
error_reporting(E_ALL & ~E_DEPRECATED);
foreach ([
    ['App\Jobs', 'Bill', 'App\Old', 'open', 'hidden', 'inherited', 'Hearts'],
    ['App\Billing', 'InvoiceÜber', 'Lib', 'o', 'concealed', 'handedDown', 'Cups'],
] as [$jobs, $job, $space, $open, $hidden, $inherited, $case]) {
    eval("namespace $space;
        enum Suit { case $case; case Spades; }
        class Base { function __construct(private \$$inherited) {} }
        class Legacy implements \\Serializable {
            function __construct(private \$inside) {}
            function serialize() { return serialize(\$this->inside); }
            function unserialize(\$data) { \$this->inside = unserialize(\$data); }
        }");
    eval("namespace $jobs; class $job extends \\$space\\Base {
        function __construct(
            \$a, public \$$open, protected \$kept, private \$$hidden, public \$chained
        ) { parent::__construct(\$a); }
    }");
}
function twice($value) { return [$value, $value]; }
function payload($job, $flags) {
    return json_encode([
        'uuid' => 'a/b', 'displayName' => get_class($job), 'timeout' => 1.50,
        'job' => 'Illuminate\Queue\CallQueuedHandler@call',
        'data' => ['commandName' => get_class($job), 'command' => serialize($job)],
        'illuminate:log:context' => ['data' => ['k' => serialize($job)], 'hidden' => []],
        'note' => 'App\Jobs\Bill',
    ], $flags);
}
function restored($payload) {
    return serialize(unserialize(json_decode(base64_decode($payload))->data->command));
}
while ($line = fgets(STDIN)) echo base64_encode(eval("return $line;")), "\n";
"""


@pytest.fixture(scope="module")
def evaluate(php):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([php, "-r", PROGRAM], encoding="utf-8", **pipes) as process:

        def run(code):
            print(code, file=process.stdin, flush=True)
            return base64.b64decode(process.stdout.readline().strip(), validate=True)

        yield run


class AllApply:
    """Names as a table gives them, with no release to ask which of its lines apply."""

    def __init__(self, table):
        self.words, self.class_name, self._member = table.words, table.class_name, table.member

    def key(self, owner, key):
        scope, name = unmangle(key)
        name = self._member([owner if scope in (None, "*") else scope], f"${name}")[1:]
        return name if scope is None else f"\0{self.class_name(scope)}\0{name}"

    def case(self, enum, case):
        return self._member([enum], case)

    def class_name_fields(self, owner):
        return ()


def rewrite(raw, renames=RENAMES):
    return Payloads(AllApply(renames), Seals()).rewrite(raw)


# Values as PHP code, with a gap for each name.
LOOKALIKES = [
    r"App\Jobs\Bill",
    r'O:13:"App\Jobs\Bill":0:{}',
    "\0App\\Jobs\\Bill\0hidden",
    "open",
    r'E:19:"App\Old\Suit:Hearts";',
    '"command":"O:',
    "é/\u2028😀\\u0041",
]
texts = (st.text(max_size=8) | st.sampled_from(LOOKALIKES)).map(
    lambda text: f"hex2bin('{text.encode().hex()}')"
)
leaves = texts | st.sampled_from(
    ["null", "-7", "0.1", "1e100", "true", r"{space}\Suit::{case}", r"{space}\Suit::Spades"]
)


def jobs_of(values, links):
    chain = st.lists(links, max_size=2).map(lambda it: ", ".join(f"serialize({j})" for j in it))
    return st.tuples(values, values, values, values, chain).map(
        lambda it: f"new {{job}}({', '.join(it[:4])}, [{it[4]}])"
    )


plain_jobs = leaves.map(lambda it: f"new {{job}}(1, 2, 3, {it}, [])")
values = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.lists(st.tuples(texts, inner).map(" => ".join), max_size=3).map(
            lambda pairs: f"[{', '.join(pairs)}]"
        ),
        inner.map(lambda it: f"twice({it})"),
        inner.map(lambda it: rf"new {{space}}\Legacy({it})"),
        jobs_of(inner, plain_jobs),
    ),
    max_leaves=8,
)
jobs = jobs_of(values, jobs_of(leaves, plain_jobs))


@quick
@given(jobs)
def test_a_rewritten_job_is_byte_for_byte_what_the_new_code_would_have_queued(evaluate, job):
    old, new = (
        evaluate(f"payload({job.format(**names)}, JSON_UNESCAPED_UNICODE)") for names in (OLD, NEW)
    )

    assert rewrite(old) == new
    assert rewrite(new) == new
    assert rewrite(new, RENAMES.reversed()) == old


@quick
@given(jobs, st.sampled_from(["0", "JSON_PRETTY_PRINT", "JSON_UNESCAPED_SLASHES | JSON_HEX_QUOT"]))
def test_php_unserializes_what_we_write_and_the_reverse_restores_it(evaluate, job, flags):
    old = evaluate(f"payload({job.format(**OLD)}, {flags})")

    new = rewrite(old)

    restored = evaluate(f"restored('{base64.b64encode(new).decode()}')")
    assert restored == evaluate(f"serialize({job.format(**NEW)})")
    assert rewrite(new, RENAMES.reversed()) == old


def queued(command):
    return json.dumps({"data": {"commandName": "Other", "command": command}}).encode()


@quick
@given(st.data())
def test_a_damaged_payload_never_raises(data):
    whole = queued(
        'O:13:"App\\Jobs\\Bill":2:{s:4:"open";C:14:"App\\Old\\Legacy":2:{N;}'
        's:7:"chained";a:1:{i:0;s:23:"O:13:"App\\Jobs\\Bill":0:{}";}}'
    )
    at = data.draw(st.integers(0, len(whole)))
    damaged = (
        whole[:at] + data.draw(st.binary(max_size=3)) + whole[at + data.draw(st.integers(0, 3)) :]
    )
    seals = Seals()
    seals.decrypt = lambda _: None

    assert isinstance(Payloads(AllApply(RENAMES), seals).rewrite(damaged), bytes)


def test_a_property_is_not_renamed_onto_one_that_is_there():
    raw = queued('O:13:"App\\Jobs\\Bill":2:{s:4:"open";i:1;s:1:"o";i:2;}')

    assert json.loads(rewrite(raw))["data"]["command"].endswith('{s:4:"open";i:1;s:1:"o";i:2;}')


def test_values_nested_as_deep_as_php_allows_are_rewritten():
    inner = 'E:19:"App\\Old\\Suit:Hearts";'
    raw = queued('O:5:"Other":1:{s:1:"a";' + "a:1:{i:0;" * 4000 + inner + "}" * 4001)

    assert b"Suit:Cups" in rewrite(raw)


@pytest.mark.parametrize(
    ("lines", "name", "expected"),
    [
        ({"A\\": "B\\"}, r"A\Deep\X", r"B\Deep\X"),
        ({"A\\": "B\\"}, r"AB\X", r"AB\X"),
        ({"A\\": "B\\"}, "A", "A"),
        ({"A\\": "B\\", r"A\X": r"B\Y"}, r"A\X", r"B\Y"),
        ({"A\\": "B\\", "A\\In\\": "C\\"}, r"A\In\X", r"C\X"),
        ({"A\\": "A\\In\\"}, r"A\X", r"A\In\X"),
        ({"A\\": "A\\In\\"}, r"A\In\X", r"A\In\X"),
        ({r"\A\X": r"\A\Y"}, r"A\X", r"A\Y"),
        ({r"A\X": r"A\Y"}, r"A\XL", r"A\XL"),
    ],
)
def test_the_most_exact_line_counts(lines, name, expected):
    assert RenameTable.parse(lines).class_name(name) == expected


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        ({"A": "B", "B": "C"}, "A to B, and B to C"),
        ({"A": "B", "B": "A"}, "A to B, and B to A"),
        ({r"X\A": r"Old\A", "Old\\": "New\\"}, r"X\A to Old\A, and Old\A to New\A"),
        ({"A\\": "B\\", r"B\X": r"C\X"}, r"A\X to B\X, and B\X to C\X"),
        ({"A::$a": "$b", "A::$b": "$c"}, "A::$a to A::$b, and A::$b to A::$c"),
        ({"A": "C", "B": "C"}, "both A and B to C"),
        ({"A": "B", "A::One": "Uno", "B::Eins": "Uno"}, "both B::One and B::Eins"),
        ({"A": "B", "A::$a": "$b", "B::$a": "$c"}, "two new names"),
        ({"A": "B", "\\A": "C"}, "two new names"),
        ({"A": "A"}, "to itself"),
        ({"A::$a": "b"}, "not a name of its kind"),
        ({"A::One": "$two"}, "not a name of its kind"),
        ({"A\\": "B"}, "not a name of its kind"),
        ({"app/Jobs/A.php": "B"}, "not a name in PHP"),
        ({r"App\\Jobs\\A": "B"}, "not a name in PHP"),
    ],
)
def test_lines_that_cannot_be_followed_both_ways_are_refused(lines, problem):
    with pytest.raises(BadRename) as refused:
        RenameTable.parse(lines)

    assert problem in refused.value.problem


def test_a_job_of_many_rows_is_rewritten_in_a_few_times_its_size():
    rows = "".join(f'i:{n};O:8:"stdClass":1:{{s:2:"id";a:1:{{i:0;i:{n};}}}}' for n in range(5000))
    command = f'O:13:"App\\Jobs\\Bill":1:{{s:4:"rows";a:5001:{{{rows}i:-1;E:19:"App\\Old\\Suit:Hearts";}}}}'  # noqa: E501
    job = json.dumps({"data": {"commandName": r"App\Jobs\Bill", "command": command}}).encode()

    tracemalloc.start()
    new = rewrite(job)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert b"Suit:Cups" in new
    assert peak < 5 * len(job)


def test_the_journal_line_of_a_large_job_goes_in_pieces():
    old, new = bytes(range(256)) * 20_001, b"new" * 1_000_001
    pieces = list(journal.in_pieces([journal.Entry("job", old, new)]))

    assert max(map(len, pieces)) < 3 << 20
    assert list(map(base64.b64decode, json.loads("".join(pieces))[2:])) == [old, new]
