"""Questions about a release's code, and about data that only its key can open."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from deploykit.app.question import question
from deploykit.audit.classes.code import Method

CodeRow = tuple[str, str, Any, str | None]  # a topic, a name, and an answer or an error


class CodeRows(NamedTuple):
    rows: list[CodeRow]
    methods: dict[str, Method]  # that the classes among them refer to


@question
def code(questions: Sequence[tuple[str, str]]) -> CodeRows: ...


@question
def code_ahead(sources: bool) -> CodeRows:
    """What most audits ask."""


@question
def file_sources(paths: Sequence[str]) -> list[bytes]: ...


@question
def declared_classes(folders: Sequence[str]) -> dict[str, str]: ...


@question
def matching_lines(pattern: str, folders: Sequence[str]) -> list[tuple[str, int, str]]: ...


@question
def decrypt_commands(commands: Sequence[str]) -> list[bytes | None]: ...


@question
def verify_closures(signatures: Sequence[object]) -> list[bool]: ...


@question
def seals(requests: Sequence[tuple[str, Sequence[str]]]) -> list[bytes | None]: ...


@question
def batch_options(ids: Sequence[str]) -> dict[str, bytes]: ...
