"""Seeded cases: a random class in a random kind of payload, changed in one or two ways."""

import copy
from random import Random

from tests.conformance.case import Case
from tests.conformance.generator import source
from tests.conformance.generator.changes import WEIGHTS
from tests.conformance.generator.kinds import KINDS
from tests.conformance.generator.subject import make_valid, pick_subject

# Safe to run many times, since the cases of one app share the table.
CUSTOMERS = """\\DB::unprepared("
    create table if not exists customers (id integer primary key, name text);
    insert or ignore into customers values (1, 'Northfield'), (2, 'Westgate');
");"""


def generate(seed, number):
    """Always the same case. Its name is also its namespace, so that many fit in one app."""
    random = Random(f"{seed}/{number}")
    kind = random.choice(KINDS)
    old = pick_subject(random, kind)
    old, new, edits = _edit(random, old, kind, count=random.choice([1, 1, 2]))
    name = f"S{seed}N{number}"
    script = f"{CUSTOMERS}\n\n$subject = {source.construction(old)};\n{kind.dispatch}"
    how = "SerializesModels" if old.serializes_models else "native"
    return Case(
        name=name,
        title=f"{kind.name} ({how}): {'; '.join(edits)}",
        before=_files(name, source.classes(old, kind)),
        after=_files(name, source.classes(new, kind)),
        dispatch=_file(name, script),
        # SerializesModels restores through a set hook, and only running one tells what it does.
        decidable=not (new.serializes_models and any(p.set_hook for p in new.properties)),
    )


def _edit(random, old, kind, count):
    """Draws changes until `count` different ones have each left a mark on the code."""
    new, edits = copy.deepcopy(old), {}
    while len(edits) < count:
        [change] = random.choices(list(WEIGHTS), list(WEIGHTS.values()))
        tried_old, tried_new = copy.deepcopy(old), copy.deepcopy(new)
        edit = change not in edits and change(random, tried_old, tried_new, kind)
        if edit and source.classes(make_valid(tried_new), kind) != source.classes(new, kind):
            old, new, edits[change] = tried_old, tried_new, edit
    return old, new, edits.values()


def _files(name, classes):
    return {f"app/{name}/{short}.php": _file(name, text) for short, text in classes.items()}


def _file(name, code):
    return f"<?php\n\nnamespace App\\{name};\n\n{code}\n"
