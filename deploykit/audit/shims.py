"""The comment that marks a shim, and whether any waiting job still needs that shim."""

import re
from collections.abc import Iterable, Iterator

from msgspec import Struct

from deploykit.audit.shapes import Shape, Unreadable
from deploykit.findings import Finding, Severity

MARK = r"deploykit shim for (\S+): "


def mark(subject: str) -> str:
    """`subject` is a class, `Class::method()`, `Class::$property`, `Enum::Case` or another name."""
    return f"deploykit shim for {subject}: the audit says when it can go."


class Shim(Struct, frozen=True):
    subject: str
    file: str
    line: int


class Needs:
    """The names that waiting jobs hold. It errs towards a shim being needed."""

    def __init__(self) -> None:
        self._shapes: set[Shape] = set()

    def add(self, shape: Shape) -> None:
        self._shapes.add(shape)

    def unneeded(self, shims: Iterable[Shim], live: Iterable[Shim]) -> Iterator[Finding]:
        """A release without the shim may still queue the old form, so it has to be live too."""
        parts = {part for shape in self._shapes for part in shape}
        if any(isinstance(part, Unreadable) and part.kind != "malformed" for part in parts):
            return
        released = {shim.subject for shim in live}
        held = [_spelled(shape) for shape in self._shapes] if released else []
        for shim in shims:
            if shim.subject in released and not any(_needs(it, shim.subject) for it in held):
                yield Finding(
                    rule="unneeded-shim",
                    severity=Severity.WARNING,
                    class_name=shim.subject.partition("::")[0],
                    subject=shim.subject,
                    problem=f"No waiting job needs the shim for {shim.subject} any more.",
                    fix="Remove it, unless your own code still uses the old name, or a failed or "
                    "parked job that you mean to retry does.",
                    file=shim.file,
                    line=shim.line,
                )


def _needs(held: str, subject: str) -> bool:
    owner, _, member = subject.partition("::")
    if member.endswith("()"):  # a relation's path or a closure need not name the method's class
        word = re.sub(r"^(scope|get)|(Attribute)?\(\)$", "", member).replace("_", "")
        return _holds(held, owner) or word.lower() in held.replace("_", "").lower()
    return _holds(held, owner) and (not member or _holds(held, member.lstrip("$")))


def _holds(held: str, name: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(name)}(?![\w\\])", held) is not None


def _spelled(shape: Shape) -> str:
    return repr(shape).replace("\\\\", "\\").replace("\\x00", " ").replace("\\n", " ")
