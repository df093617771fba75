import json
import re
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

import deploykit.audit
from deploykit.audit.payloads import shapes
from deploykit.audit.payloads.envelopes import read_payload

HANDLER = "Illuminate\\Queue\\CallQueuedHandler@call"
quick = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def written(value):
    match value:
        case (name, dict() as fields):
            return f'O:{len(name)}:"{name}"' + written(fields)[1:]
        case dict():
            return (
                f"a:{len(value)}:{{{''.join(written(k) + written(v) for k, v in value.items())}}}"
            )
        case list():
            return written(dict(enumerate(value)))
        case str():
            return f's:{len(value.encode())}:"{value}";'
    return "N;" if value is None else f"i:{value};"


def shape(job):
    envelope = {"job": HANDLER, "data": {"commandName": job[0], "command": written(job)}}
    return read_payload(json.dumps(envelope).encode()).parts


def test_values_and_list_lengths_do_not_change_a_shape():
    def job(text, count):
        return "Send", {"to": text, "lines": [("Line", {"cents": n}) for n in range(count)]}

    assert shape(job("Ada", 1)) == shape(job('O:4:"Gone":0:{}', 50))
    assert shape(job("Ada", 1)) != shape(job(None, 1))


def test_the_keys_of_a_plain_object_are_data():
    assert shape(("Send", {"a": ("stdClass", {"x": 1})})) == shape(
        ("Send", {"a": ("stdClass", {"y": 1})})
    )


def test_only_a_chain_is_parsed_a_second_time():
    link = written(("Next", {}))
    assert shapes.Job("Next", queued_again=True) in shape(("Send", {"chained": [link]}))
    assert shapes.Instance("Next", ()) not in shape(("Send", {"notes": [link]}))


KEYS = """chained middleware mailable shouldBeEncrypted notification notifiables channels event
class method data closure jobs options serializable hash function use this scope id relations
\0*\0data"""
NAMES = r"""Illuminate\Bus\ChainedBatch Illuminate\QueuedCommand Illuminate\Support\Collection
Laravel\SerializableClosure\SerializableClosure Laravel\SerializableClosure\Serializers\Native
Illuminate\Contracts\Database\ModelIdentifier"""
texts = st.sampled_from(["", " ", "a 'b", "N;", "Illuminate\\Events\\InvokeQueuedClosure"])


def objects(inner):
    fields = st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=6)
    return st.tuples(st.sampled_from(NAMES.split()), fields)


misplaced = st.recursive(
    st.none() | st.just(1) | texts, lambda v: st.lists(v, max_size=3) | objects(v), max_leaves=10
)


@quick
@given(objects(misplaced))
def test_anything_in_the_frameworks_fields_gives_a_shape(job):
    assert any(isinstance(part, shapes.Job) for part in shape(job))


anything = st.recursive(
    st.none() | st.integers() | st.text(max_size=5) | st.just(HANDLER),
    lambda v: (
        st.lists(v, max_size=2)
        | st.dictionaries(st.sampled_from(["job", "data", "command", "illuminate:log:context"]), v)
    ),
    max_leaves=8,
)


@quick
@given(st.binary() | anything.map(lambda value: json.dumps(value).encode()))
def test_no_payload_is_passed_over(raw):
    payload = read_payload(raw)
    assert payload.parts or payload.encrypted is not None


def test_the_manual_has_a_section_for_each_rule_and_no_other():
    package = Path(deploykit.audit.__file__).parent
    code = "".join(path.read_text() for path in package.rglob("*.py"))
    manual = (package.parents[1] / "docs/audit-rules.md").read_text()
    rules = set(re.findall(r'(?:Problem\(|_changed\(|severity =|rule=)\s*"([a-z-]+)"', code))
    assert rules == set(re.findall(r"^### (\S+)$", manual, re.MULTILINE))
