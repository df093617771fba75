"""Jobs whose layout varies are sorted too, and still get what the full parse would give them."""

import json
import random
from collections import defaultdict

import pytest

from deploykit.audit.matching.grammar import tree, whole
from deploykit.audit.matching.kinds import compiled, spelled_out
from deploykit.audit.payloads.envelopes import OBJECT_HANDLER, read_payload
from tests.unit.made_up_jobs import (
    NATIVE,
    TRAPS,
    WORDS,
    Makers,
    assert_as_in_full,
    in_full,
    instance,
    pairs,
    repeats_a_key,
    signed,
    sort,
    string,
)


def data(chance, depth, text, openings=("a:",)):
    """Plain data as a webhook brings it: no two are laid out alike."""
    values = [text, lambda: f"i:{chance.randrange(999)};", lambda: "N;", lambda: "d:0.5;"]
    values += [lambda: data(chance, depth - 1, text, openings)] * 2 * bool(depth)
    keys = chance.sample([0, 1, "id", "name", "meta", 'a"b', "s:1:"], chance.randint(0, 5))
    return chance.choice(openings) + pairs([(key, chance.choice(values)()) for key in keys])


def lines(chance, text):
    """Objects with enum cases. PHP writes each case once, and then its number among the values."""
    numbers, items = {}, []
    for at in range(chance.randint(0, 8)):
        case, number = chance.choice("AB"), 3 * at + 5  # after the job, the list, a line, a note
        first = numbers.setdefault(case, number)
        value = f'E:7:"App\\E:{case}";' if first == number else f"r:{first};"
        items.append((at, 'O:1:"L":' + pairs([("note", text()), ("case", value)])))
    return "a:" + pairs(items)


def shared(chance, text):
    """Many ids, and then objects that each refer to one of the two that came first."""
    ids = [(n, f"i:{n};") for n in range(chance.choice([0, 3, 150]))]
    first = [("a", instance("A", [("note", text())])), ("b", instance("B", []))]
    targets = [len(ids) + 4, len(ids) + 6]  # after the job, two arrays and the ids
    items = [(n, instance("L", [("of", f"r:{chance.choice(targets)};")])) for n in range(4)]
    return "a:" + pairs([("ids", "a:" + pairs(ids)), *first, *items])


def chained(chance, text):
    """Each link counts its own values."""
    twice = [("n", "N;"), ("x", 'E:7:"App\\E:A";'), ("y", "r:3;"), ("note", text())]
    links = [(0, string(instance("Link", twice)))]
    return instance("J", [("x", twice[1][1]), ("y", "r:3;"), ("chained", "a:" + pairs(links))])


def closure(chance, text):
    used = [("id", f"i:{chance.randrange(999)};"), ("data", chance.choice([text(), "N;"]))]
    return signed(instance(NATIVE, [("use", "a:" + pairs(used)), ("function", string("f()"))]))


def holding(value):
    command = 'O:7:"App\\Job":' + pairs([("it", value)])
    data = {"commandName": "App\\Job", "command": command}
    return json.dumps({"job": OBJECT_HANDLER, "data": data}).encode()


IRREGULAR = {
    "data": lambda chance, text: data(chance, 3, text),
    "objects": lambda chance, text: data(chance, 3, text, ("a:", 'O:8:"stdClass":')),
    "lines": lines,
    "shared": shared,
    "chained": chained,
    "closure": closure,
}


@pytest.mark.parametrize("make", IRREGULAR.values(), ids=IRREGULAR)
def test_irregular_jobs_are_spared_the_full_parse(make):
    chance = random.Random(1)
    words = [*WORDS, '{"a":{"b":"c"}}', "x" * 100, "é" * 450]
    jobs = [holding(make(chance, lambda: string(chance.choice(words)))) for _ in range(2000)]

    said, parsed = sort([jobs[:100], jobs[100:]])

    assert said == [in_full(job).problems for job in jobs]
    assert parsed < 50


def odd_values(make, seed, count):
    makers = Makers(seed)
    chance, traps = makers.chance, [*TRAPS, "}", "{", ';E:3:"A:B', ";r:2;", "y" * 1203]
    for _ in range(count):
        value = make(
            chance, lambda: string(chance.choice(traps if chance.random() < 0.05 else WORDS))
        )
        while chance.random() < 0.5:
            value = makers.damage(value)
        yield value


@pytest.mark.parametrize("make", IRREGULAR.values(), ids=IRREGULAR)
def test_the_odd_among_irregular_jobs_get_their_own_verdict(make):
    chance = random.Random(1)
    usual = [holding(make(chance, lambda: string("a"))) for _ in range(100)]
    jobs = list(map(holding, odd_values(make, 1, 600)))

    # A few at a time, each lot for a new sorter, which would otherwise learn from them.
    for lot in (jobs[at : at + 15] for at in range(0, len(jobs), 15)):
        assert_as_in_full(lot, sort([usual, lot])[0][100:])


def escaped(value):
    return json.dumps(value, ensure_ascii=False)[1:-1].encode()


def level(value):
    """The lowest that it matches."""
    letter = value[:1] if value[:1] in ("a", "O") else "a"
    for it in range(letter == "O", 3):
        if compiled(whole(rf"\A{tree(letter, it)}\z", 0)).search(escaped(value)):
            return it
    return None


def test_trees_of_one_kind_and_level_have_one_shape(seed=1, count=5000):
    shapes = defaultdict(set)
    for value in odd_values(IRREGULAR["objects"], seed, count):
        if (found := level(value)) is not None and not repeats_a_key(holding(value)):
            shapes[value[0], found].add(frozenset(read_payload(holding(value)).parts))

    kinds = [("a", 0), ("a", 1), ("a", 2), ("O", 1), ("O", 2)]
    assert {kind: len(each) for kind, each in shapes.items()} == dict.fromkeys(kinds, 1)


def test_one_wrong_signature_among_many_is_found():
    native = instance(NATIVE, [("function", string("f()"))])
    usual, forged = holding(signed(native)), holding(signed(native, b"wrong"))

    said, parsed = sort([[usual] * 100, [usual, forged, usual]])

    assert said[100] == said[102] != said[101] == in_full(forged).problems
    assert parsed == 2


@pytest.mark.parametrize(
    ("key", "odd"),
    [
        ("function", string("g()")),
        ("scope", string("T")),
        ("use", "a:" + pairs([("other", "i:1;")])),
        ("use", "a:" + pairs([(f"v{n}", "N;" if n else "d:1;") for n in range(6)])),
    ],
)
def test_a_closure_that_differs_in_code_scope_or_variables_is_parsed(key, odd):
    def job(number, **changes):
        used = [(f"v{n}", "i:1;" if number >> n & 1 else "N;") for n in range(6)]
        fields = {"use": "a:" + pairs(used), "function": string("f()"), "scope": string("S")}
        return holding(signed(instance(NATIVE, list((fields | changes).items()))))

    jobs = [*map(job, range(64)), job(0, **{key: odd})]

    assert sort([jobs[:-1], jobs[-1:]])[0] == [in_full(it).problems for it in jobs]


@pytest.mark.parametrize("make", [lines, shared])
def test_spelling_out_references_changes_no_shape(make, seed=1, count=3000):
    changed = 0
    for job in map(holding, odd_values(make, seed, count)):
        command = escaped(json.loads(job)["data"]["command"])
        spelled = b'{"job":%s,"data":{"commandName":"App\\\\Job","command":"%s"}}' % (
            json.dumps(OBJECT_HANDLER).encode(),
            spelled_out(command),
        )
        changed += spelled_out(command) != command
        # A string that looks like a reference gets a wrong length, and so matches nothing.
        if in_full(spelled).by_shape:
            assert in_full(spelled) == in_full(job), command
    assert changed > count / 10


def test_a_huge_name_is_not_repeated_for_each_reference():
    case = "E" + string("A" * 5000 + ":B")[1:]
    command = escaped('O:1:"L":' + pairs([(0, case), *((n, "r:2;") for n in range(1, 500))]))
    assert spelled_out(command) == command


@pytest.mark.parametrize(
    ("items", "sound"),
    [
        *[(pairs([(0, string("x" * size))]), True) for size in (0, 99, 100, 1009, 930_405)],
        *[(f'1:{{i:0;s:{size}:"{"x" * 1009}";}}', False) for size in (9, 109, 1008, 1010, 11009)],
        ("1:{i:0;a:0:{}a:0:{}}", False),
        ("1:{i:0;i:0;a:0:{}}", False),
        ("1:{i:0;a:0:{a:0:{}}}", False),
        ("1:{N;N;}", False),
        *[(pairs([(n, "N;") for n in range(size)]), True) for size in (9, 10, 101, 12_345)],
        (pairs([(n, "N;") for n in range(101)]).replace("101", "110", 1), False),
    ],
    ids=range(19),
)
def test_a_tree_has_every_length_and_size_right(items, sound):
    assert (level("a:" + items) == 0) == sound


def test_objects_that_are_alike_in_hundreds_of_properties_are_still_judged():
    def wide(last):
        return instance("W", [*((f"p{n}", "N;") for n in range(260)), ("last", last)])

    jobs = [holding("a:" + pairs([(0, wide("N;")), (1, wide("i:1;"))]))] * 20

    assert_as_in_full(jobs, sort([jobs])[0])


def test_each_mail_in_the_frameworks_job_is_learnt_apart():
    def mail(number):
        fields = [(f"m{number}p{n}", "i:1;") for n in range(40)]
        command = 'O:12:"Illuminate\\M":' + pairs([("it", f'O:3:"M{number}":' + pairs(fields))])
        data = {"commandName": "Illuminate\\M", "command": command}
        return json.dumps({"displayName": f"M{number}", "job": OBJECT_HANDLER, "data": data})

    _, parsed = sort([[mail(number).encode() for number in range(10, 50)] * 20])

    assert parsed == 40
