"""Renames inside serialized PHP. A string changes only where Laravel keeps a name or a job."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Protocol

from deploykit.audit.classes.code import NotYetKnown
from deploykit.audit.payloads.parsing import MODEL_IDENTIFIER
from deploykit.php.spans import Counted, Span, named_in
from deploykit.php.unserialize import MAX_CUSTOM_DEPTH, UnserializeError, is_name, unmangle
from deploykit.renames.closures import names_in_code
from deploykit.renames.edits import Edit, apply, inside, replacing
from deploykit.renames.seals import Seals

_SERIALIZERS = "Laravel\\SerializableClosure\\Serializers\\"
_MAX_NESTING = 64  # of serialized strings in serialized strings
_PIECE = re.compile(rb"[^:,@]+")

Fields = dict[bytes, Span]
Editor = Callable[[bytes], list[Edit]]


class Names(Protocol):
    """Gives the new name of a class, a property or an enum case."""

    @property
    def words(self) -> frozenset[str]: ...
    def class_name(self, name: str) -> str: ...
    def key(self, owner: str, key: str) -> str: ...
    def case(self, enum: str, case: str) -> str: ...
    def class_name_fields(self, owner: str) -> Collection[str]: ...


class Serialized:
    """Finds the edits that rename things in serialized PHP. Any method may raise NotYetKnown."""

    def __init__(self, names: Names, seals: Seals) -> None:
        self.names, self.seals = names, seals
        self._depth = 0
        # A word that is not ASCII may be escaped in JSON, so then nothing can be ruled out.
        words = [re.escape(word) if word.isascii() else "" for word in sorted(names.words)]
        # Only among plain words does `re` skip ahead to their first letters.
        self.words = "|".join(words or ["(?!)"])
        self.mentions = re.compile(self.words.encode()).search

    def value(self, data: bytes) -> list[Edit]:
        """What cannot be read is left as it is, for the audit to report."""
        if self._depth >= _MAX_NESTING or not self.mentions(data):
            return []
        self._depth += 1
        try:
            return self._walk(data)
        except UnserializeError:
            return []
        finally:
            self._depth -= 1

    def class_name(self, name: bytes) -> list[Edit]:
        bare = name.removeprefix(b"\\")
        if not is_name(_text(bare)):
            return []
        return replacing(bare, _bytes(self.names.class_name(_text(bare))), len(name) - len(bare))

    def handler(self, text: bytes) -> list[Edit]:
        """`Class@method`, or `Class:parameters`."""
        first = _PIECE.match(text)
        return self.class_name(first[0]) if first else []

    def _walk(self, data: bytes, bodies: int = 0) -> list[Edit]:
        """Goes on past what is not yet known, so that all of it is asked for at once."""
        edits: list[Edit] = []
        complete = True
        for span in named_in(data, several=bodies > 0):
            try:
                if span.body and bodies < MAX_CUSTOM_DEPTH:
                    with suppress(UnserializeError):  # the body is the class's own business
                        edits += inside(span.body, self._walk(span.body.value, bodies + 1))
                if span.text:
                    edits += self._named(span, span.text)
            except NotYetKnown:
                complete = False
        if not complete:
            raise NotYetKnown
        return edits

    def _named(self, span: Span, text: Counted) -> list[Edit]:
        if span.kind == "enum":
            return inside(text, self._case(text.value))
        edits = inside(text, self.class_name(text.value))
        if span.kind == "object":
            name = _text(text.value)
            members = span.fields or []
            pairs = zip(members[::2], members[1::2], strict=True)
            keys = [(key.text, value) for key, value in pairs if key.text]
            fields = {key.value: value for key, value in keys}
            for key, _ in keys:
                new = _bytes(self.names.key(name, _text(key.value)))
                if new not in fields:  # two values must never fall on one key
                    edits += inside(key, replacing(key.value, new))
            edits += self._strings(self._references(name, fields))
            if name == _SERIALIZERS + "Signed":
                edits += self._signed(fields)
        return edits

    def _references(self, name: str, fields: Fields) -> Iterator[tuple[list[Span], Editor]]:
        """The strings of an object that stand for code."""

        def at(*keys: bytes) -> list[Span]:
            return [fields[key] for key in keys if key in fields]

        def listed(key: bytes, side: int = 1) -> list[Span]:
            return fields[key].items()[side::2] if key in fields else []

        yield listed(b"chained"), self.value
        yield listed(b"middleware"), self.handler
        if name == MODEL_IDENTIFIER:
            yield at(b"class", b"collectionClass"), self.class_name
        elif name == "Illuminate\\Events\\CallQueuedListener":
            yield at(b"class"), self.class_name
            yield at(b"data"), self.value
        elif name == _SERIALIZERS + "Native":
            yield at(b"scope"), self.class_name
            yield at(b"function"), self._code
        elif name == "Illuminate\\Foundation\\Console\\QueuedCommand":
            yield listed(b"\0*\0data")[:1], self.class_name
        elif name == "Illuminate\\Notifications\\AnonymousNotifiable":
            yield listed(b"routes", side=0), self.class_name
        elif b"notifiables" in fields and b"notification" in fields:
            yield listed(b"channels"), self.class_name
        elif b"\0*\0attributes" in fields and b"\0*\0original" in fields:  # a whole model
            yield listed(b"\0*\0casts"), self._cast
            yield listed(b"\0*\0dispatchesEvents"), self.class_name
        elif not name.startswith("Illuminate\\"):
            naming = self.names.class_name_fields(name)
            for key in fields if naming else ():
                if key not in (b"chained", b"middleware") and unmangle(_text(key))[1] in naming:
                    yield [fields[key], *listed(key)], self.class_name

    def _strings(self, references: Iterable[tuple[list[Span], Editor]]) -> list[Edit]:
        edits: list[Edit] = []
        complete = True
        for spans, edit in references:
            for text in filter(None, map(_string, spans)):
                try:
                    edits += inside(text, edit(text.value))
                except NotYetKnown:
                    complete = False
        if not complete:
            raise NotYetKnown
        return edits

    def _signed(self, fields: Fields) -> list[Edit]:
        closure, signature = _string(fields.get(b"serializable")), _string(fields.get(b"hash"))
        if not closure or not signature or not (edits := self.value(closure.value)):
            return []
        new = self.seals.sign(apply(closure.value, edits), closure.value, signature.value)
        if new is None:
            return []
        return inside(closure, edits) + inside(signature, replacing(signature.value, new))

    def _case(self, text: bytes) -> list[Edit]:
        enum, _, case = text.partition(b":")
        new = _bytes(self.names.case(_text(enum), _text(case)))
        return self.class_name(enum) + replacing(case, new, len(enum) + 1)

    def _cast(self, text: bytes) -> list[Edit]:
        """`Class`, or `Class:Class,...`."""
        return [
            Edit(piece.start() + start, piece.start() + end, new)
            for piece in _PIECE.finditer(text)
            for start, end, new in self.class_name(piece[0])
        ]

    def _code(self, code: bytes) -> list[Edit]:
        edits: list[Edit] = []
        for at, name, member_at, member in names_in_code(code) if self.mentions(code) else ():
            edits += replacing(name, _bytes(self.names.class_name(_text(name))), at)
            case = self.names.case(_text(name), _text(member))
            edits += replacing(member, _bytes(case), member_at)
        return edits


def _string(span: Span | None) -> Counted | None:
    return span.text if span and span.kind == "string" else None


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
