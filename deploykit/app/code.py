"""Asks a probe about its release's code and about the data that only the app can open."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import replace

from deploykit.app.client import App, ProbeDied, ProbeError
from deploykit.app.questions import about_code, about_jobs
from deploykit.app.questions.about_code import CodeRow
from deploykit.audit.classes.code import (
    AppFacts,
    ClassFacts,
    CommandFacts,
    Method,
    Question,
    Recipe,
    Unloadable,
)
from deploykit.audit.payloads.signatures import Signature
from deploykit.facts import Page

_ANSWERS: dict[str, Any] = {
    "app": AppFacts,
    "channel": bool,
    "class": ClassFacts | None,
    "command": CommandFacts | None,
    "function": bool,
    "matches": list[tuple[str, bytes]],
    "mention": bool,
    "queueables": list[str],
    "recipe": Recipe,
    "source": bytes,
    "view": bytes | None,
    "views": list[str],
}
_ESSENTIAL = ("app", "queueables")
_FAILED_JOBS_PER_PAGE = 1000

# PHP's messages may quote anything, so only these parts of them are ever repeated.
_REASONS = {
    r'(Class|Interface|Trait|Enum) ["\']([\w\\]+)["\'] not found': r"\1 \2 is not found",
    r"contains \d+ abstract method": "it leaves an abstract method unimplemented",
    r"Declaration of ([\w\\]+::\w+)\(.* must be compatible": r"\1() does not match its parent's",
    r"ParseError|syntax error": "it has a syntax error",
    r"Undefined constant": "it uses a constant that is not defined",
    r"cannot extend final class|may not inherit from final": "it extends a final class",
    r"Failed (to open stream|opening)": "the autoloader names a file that is gone",
    r"Out of memory|Allowed memory size": "PHP ran out of memory on the host",
    r"SQLSTATE|QueryException": "a database query failed",
    r"define the same property": "it and a trait declare one property differently",
}


def answer(probe: App, questions: Sequence[Question]) -> dict[Question, object]:
    """One round trip, unless a question kills PHP: then halving finds which one."""
    try:
        rows, methods = probe.answer(about_code.code(questions=questions))
    except ProbeDied as death:
        if len(questions) > 1:
            half = len(questions) // 2
            return answer(probe, questions[:half]) | answer(probe, questions[half:])
        rows, methods = [(*questions[0], None, str(death))], {}
    return _answers(rows, methods)


def ahead(probe: App, *, sources: bool) -> dict[Question, object]:
    """What most audits ask, in one round trip. If a class kills PHP, `answer` will find which."""
    try:
        return _answers(*probe.answer(about_code.code_ahead(sources=sources)))
    except ProbeDied:
        return {}


def _answers(rows: list[CodeRow], methods: dict[str, Method]) -> dict[Question, object]:
    @cache
    def owned(key: str, owner: str) -> Method:
        return replace(methods[key], owner=owner)

    found: dict[Question, object] = {}
    for topic, name, value, error in rows:
        if error is not None and topic in _ESSENTIAL:
            raise ProbeError(error)
        if topic == "class" and value:
            value = value | {"methods": {name: owned(*it) for name, it in value["methods"].items()}}
        found[Question(topic, name)] = (
            msgspec.convert(value, _ANSWERS[topic]) if error is None else Unloadable(reason(error))
        )
    return found


def reason(message: str) -> str:
    for pattern, wording in _REASONS.items():
        if found := re.search(pattern, message):
            return found.expand(wording)
    return "PHP stops with an error"


def decrypt(probe: App, commands: Sequence[str]) -> list[bytes | None]:
    return probe.answer(about_code.decrypt_commands(commands=commands)) if commands else []


def verify(probe: App, signatures: Sequence[Signature]) -> list[bool]:
    return probe.answer(about_code.verify_closures(signatures=signatures)) if signatures else []


def batch_options(probe: App, ids: Sequence[str]) -> dict[str, bytes]:
    return probe.answer(about_code.batch_options(ids=ids))


def failed_jobs(probe: App) -> Iterator[Page]:
    after: int | str | None = None
    while rows := probe.answer(about_jobs.failed_jobs(after=after, limit=_FAILED_JOBS_PER_PAGE)):
        after = rows[-1][0]
        by_queue: dict[str, list[bytes]] = {}
        for _, queue, payload in rows:
            by_queue.setdefault(queue, []).append(payload)
        yield from (Page(queue, "failed", payloads) for queue, payloads in by_queue.items())
