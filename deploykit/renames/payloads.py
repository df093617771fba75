"""Applies renames to a whole job, as a queue stores it."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec

from deploykit.memory import refused_without_memory
from deploykit.php.spans import string_in
from deploykit.php.unserialize import MAX_BYTES
from deploykit.renames.edits import Edit, apply, inside, inside_json, replacing, shifted
from deploykit.renames.locks import UNIQUE
from deploykit.renames.seals import Seals
from deploykit.renames.serialized import Editor, Names, Serialized

PLAIN = b'"command":"O:'  # in a job that is not encrypted
_CONTEXT = b"illuminate:log:context"
_JSON = re.compile(rb'("(?:[^"\\]++|\\.)*+")(\s*+:)?|[{}\[\]]', re.DOTALL)
_LOCK = re.compile(rb"%s([^:]+):" % UNIQUE)
_is_json = msgspec.json.Decoder(msgspec.Raw).decode


class _String(NamedTuple):
    path: tuple[bytes, ...]  # the keys that lead to it; empty for a place in a list
    at: int
    literal: bytes

    @property
    def value(self) -> bytes:
        return _decoded(self.literal)


class Payloads:
    """Rewrites whole jobs. Raises NotYetKnown while `names` or `seals` lack an answer."""

    def __init__(self, names: Names, seals: Seals) -> None:
        self._php, self._seals = Serialized(names, seals), seals
        self._in_name = lru_cache(4096)(_in_literal)  # the same few come in every job

    @property
    def may_change(self) -> str:
        """A regular expression that finds a renamed word, or an encrypted command."""
        return f'{self._php.words}|"command": ?+"(?!O:)'

    def worth_rewriting(self, payloads: Sequence[bytes]) -> list[int]:
        """The places of those that `rewrite` may change."""
        mentions = self._php.mentions
        return [at for at, raw in enumerate(payloads) if mentions(raw) or PLAIN not in raw]

    @refused_without_memory
    def rewrite(self, raw: bytes) -> bytes:
        """What is not a job, or has nothing to rename, comes back as it is."""
        if len(raw) > MAX_BYTES or not self.worth_rewriting([raw]):
            return raw
        try:
            _is_json(raw)
            return apply(raw, self._edits(list(_strings(raw))))
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return raw

    def rewrite_serialized(self, data: bytes) -> bytes:
        """For the `options` of a batch."""
        return apply(data, self._php.value(data))

    def _edits(self, strings: list[_String]) -> list[Edit]:
        found = {string.path: string for string in strings}
        shown = found.get((b"displayName",))
        edits: list[Edit] = []
        for string in strings:
            edit: Editor
            within: Callable[[Editor, bytes], list[Edit]] = _in_literal
            match string.path:
                case (b"displayName",) | (b"data", b"commandName"):
                    edit, within = self._php.class_name, self._in_name
                case (b"job",):
                    edit, within = self._php.handler, self._in_name
                case (b"data", b"command") if (b"data", b"commandName") in found:
                    edit = self._command
                case (section, b"hidden", b"laravel_unique_job_key") if section == _CONTEXT:
                    edit = _in_string(lambda key: self._lock(key, shown.value if shown else b""))
                case (section, _, _) if section == _CONTEXT:
                    edit = self._php.value
                case _:
                    continue
            edits += shifted(within(edit, string.literal), string.at)
        return edits

    def _command(self, command: bytes) -> list[Edit]:
        if command.startswith(b"O:"):
            return self._php.value(command)
        # Laravel serializes the job, then the encrypter serializes that string again.
        plain = self._seals.decrypt(command)
        if plain is None or not (edits := _in_string(self._php.value)(plain)):
            return []
        return replacing(command, self._seals.encrypt(apply(plain, edits), command) or command)

    def _lock(self, key: bytes, shown: bytes) -> list[Edit]:
        """The key has the job's class, or the hash of its display name."""
        if (named := _LOCK.match(key)) is None:
            return []
        edits = self._php.class_name(named[1])
        if not edits and (renamed := self._php.class_name(shown)):
            new = self._seals.digest(apply(shown, renamed))
            if new and self._seals.digest(shown) == named[1]:
                edits = replacing(named[1], new)
        return shifted(edits, named.start(1))


def _decoded(literal: bytes) -> bytes:
    return msgspec.json.decode(literal, type=str).encode()


def _in_literal(edit: Editor, literal: bytes) -> list[Edit]:
    return inside_json(literal, edit(_decoded(literal)))


def _in_string(edit: Editor) -> Editor:
    """Edits the value of one serialized string."""

    def edit_serialized(data: bytes) -> list[Edit]:
        text = string_in(data)
        return inside(text, edit(text.value)) if text else []

    return edit_serialized


def _strings(raw: bytes) -> Iterator[_String]:
    """The string values in the top three levels of some JSON."""
    path: list[bytes] = []
    for token in _JSON.finditer(raw):
        literal, is_key = token.groups()
        if is_key:
            path[-1] = json.loads(literal).encode() if b"\\" in literal else literal[1:-1]
        elif literal:
            if len(path) <= 3:
                yield _String(tuple(path), token.start(), literal)
        elif token[0] in b"{[":
            path.append(b"")
        else:
            path.pop()
