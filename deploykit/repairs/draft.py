"""Edits that have not been written yet, in the style of the files that they change."""

import re
from collections.abc import Callable, Iterator
from difflib import diff_bytes, unified_diff


class CannotRepair(Exception):
    """Why there is no safe change, as a sentence for the user. Empty if there is none to give."""


class Draft:
    """The files that the repairs have changed so far, laid over the checkout."""

    def __init__(self, read: Callable[[str], bytes | None]) -> None:
        self.original = read  # by path in the checkout; None if there is no such file
        self.files: dict[str, bytes] = {}
        self._models: dict[str, bytes] = {}  # for new files, too short to show a style

    def get(self, path: str) -> bytes | None:
        return self.files[path] if path in self.files else self.original(path)

    def own(self, path: str | None) -> bytes:
        """A file that is the project's to change."""
        text = None if path is None or is_vendor(path) else self.get(path)
        if text is None:
            raise CannotRepair(f"{path or 'The class'} is not part of the app's own code.")
        return text

    def create(self, path: str, text: str, *, like: bytes) -> None:
        self.files[path], self._models[path] = styled(text, like=like), like

    def splice(self, path: str, start: int, end: int, new: str) -> None:
        """`new` is written with LF and four spaces, and takes on the file's own."""
        text = self.own(path)
        self.files[path] = (
            text[:start] + styled(new, like=self._models.get(path, text)) + text[end:]
        )

    def diff(self) -> str:
        return "".join(_diff(path, self.original(path), new) for path, new in self.files.items())


def is_vendor(path: str) -> bool:
    return path.startswith(("/", "vendor/"))


def styled(new: str, *, like: bytes) -> bytes:
    indents = re.findall(rb"^(\t| {2,})(?=[^\s*])", like, re.MULTILINE)
    unit = min(indents, key=len, default=b"    ")
    text = re.sub(rb"(?<=\n)(?:    )+", lambda found: unit * (len(found[0]) // 4), _bytes(new))
    return text.replace(b"\n", b"\r\n") if 2 * like.count(b"\r\n") > like.count(b"\n") else text


def as_text(code: bytes) -> str:
    """PHP files have no encoding, so whatever bytes they hold come back from `styled` unchanged."""
    return code.decode(errors="surrogateescape").replace("\r\n", "\n")


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _diff(path: str, old: bytes | None, new: bytes) -> str:
    """As `git apply` takes it."""
    names = b"/dev/null" if old is None else _bytes(f"a/{path}"), _bytes(f"b/{path}")
    lines: Iterator[bytes] = diff_bytes(
        unified_diff, (old or b"").splitlines(True), new.splitlines(True), *names
    )
    ended = (it if it.endswith(b"\n") else it + b"\n\\ No newline at end of file\n" for it in lines)
    return b"".join(ended).decode(errors="replace")
