"""What a `Queue::before` or `Queue::after` hook asks of a job that it unserializes for itself.

Hooks are closures anywhere in the app, so their files are searched as text.
"""

import re

from deploykit.audit.calls import Calls
from deploykit.audit.code import ClassFacts
from deploykit.audit.flow import Frame
from deploykit.audit.heap import Thing
from deploykit.audit.problems import short
from deploykit.audit.trace import Need, Path

_HOOK = (
    r"(?s)\A(?=.*?\bunserialize\()(?=.*?['\".]command['\"])"
    r"(?=.*?(Queue::(before|after)\b|\bJobProcess(ing|ed)\b))"
)


def run_hooks(thing: Thing, facts: ClassFacts, calls: Calls, restored: Frame) -> None:
    heap = calls.heap
    if facts.vendor or not heap.mentions(_HOOK):
        return
    frame = Frame(restored.settled, Path(certain=False, vague=True))
    names = "|".join(map(short, (facts.name, *facts.parents, *facts.interfaces, *facts.traits)))
    hook = rf"{_HOOK}((?!.*?(instanceof|class_uses))|(?=.*?\b({names})\b))"
    for name in sorted(name for owner, name in heap.focus.properties if owner == thing.name):
        member = rf"(?<!\$this)->{re.escape(name)}\b(?!\s*\()"
        tested = rf"\b(isset|empty)\([^()]*{member}"
        if facts.property(name) is None:  # one that is declared exists, even if it has no value
            tested += rf"""|property_exists\([^()]*['"]{re.escape(name)}['"]"""
        if heap.mentions(rf"{hook}(?!.*?({tested})).*?{member}(?!\s*(\?\?|=[^=]))"):
            calls.read(thing, name, Need.VALUE, frame)
        if heap.mentions(f"{hook}.*?{member}"):
            calls.read(thing, name, Need.NOTHING, frame)
    for method in facts.methods.values():
        is_own = not method.vendor and method.visibility == "public"
        if is_own and heap.mentions(rf"{hook}.*?(?<!\$this)->{re.escape(method.name)}\("):
            calls.invoke(thing, method, [], frame.perhaps())
