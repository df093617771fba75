"""Sorts jobs into those that must get the same verdict, so that one of each is parsed in full.

Every job is matched against a pattern, byte for byte. Any that does not match is parsed in full.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from deploykit.audit.envelopes import OBJECT_HANDLER, context_entries
from deploykit.audit.forms import Form
from deploykit.audit.patterns import BETWEEN, Pattern
from deploykit.audit.problems import Problem
from deploykit.audit.readings import Reading
from deploykit.facts import Head

LEARN_AFTER = 16  # jobs that did not match; compiling costs about as much as parsing so many
UNROLL_AFTER = 1000  # jobs that did
EXAMPLES = 32
MAX_KINDS, MAX_SIGNATURES = 5000, 50_000  # past that they are worked out again

_SOUND: list[Problem] = []


class Judged(NamedTuple):
    problems: list[Problem]
    by_shape: bool  # no value played a part, so the same goes for every job of its signature


class _Key(NamedTuple):
    job: str
    name: str
    timeout: float | None
    context_entries: int


class _Kind:
    """The jobs of one class."""

    def __init__(self, entries: int) -> None:
        self.form = Form([Reading.SERIALIZED, *[Reading.TYPE] * entries])
        self.known: dict[Hashable, list[Problem]] = {}
        self.one_by_one: set[Hashable] = {None}
        self._pattern: Pattern | None = None
        self._unrolled: Pattern | None = None
        self._matched = 0
        self._missed, self._patience = 0, float(LEARN_AFTER)

    def is_worth_matching(self, jobs: int) -> bool:
        worth = self._pattern is not None or self._missed + jobs >= self._patience
        self._missed += 0 if worth else jobs
        return worth

    def signatures(self, texts: list[bytes]) -> list[Hashable | None]:
        if self._unrolled is None and self._matched >= UNROLL_AFTER:
            self._unrolled = Pattern(self.form, unrolled=True)
        self._matched += len(texts) if self._pattern else 0
        found = _match(texts, self._unrolled, self._pattern)
        if None not in found:
            return found
        missed = [text for text, signature in zip(texts, found, strict=True) if signature is None]
        self._missed += len(missed)
        if self._missed < self._patience:
            return found
        for text in missed[:: len(missed) // EXAMPLES + 1]:
            self.form.learn(text.split(BETWEEN, len(self.form.roots) - 1))
        self._pattern, self.known, self.one_by_one = Pattern(self.form), {}, {None}
        self._unrolled, self._matched = None, 0
        self._missed, self._patience = 0, self._patience * 1.5
        return self._pattern.signatures(texts)


class Sorter:
    def __init__(
        self,
        judge: Callable[[list[bytes]], list[Judged]],
        decrypt: Callable[[list[str]], list[bytes | None]],
    ) -> None:
        self._judge, self._decrypt = judge, decrypt
        self._kinds: dict[tuple[_Key, bool], _Kind] = {}
        self._signatures = 0

    def problems(
        self, payloads: Sequence[bytes], heads: Sequence[Head | None]
    ) -> dict[int, list[Problem]]:
        """Of each payload that has any, by its place and in order."""
        if len(self._kinds) > MAX_KINDS or self._signatures > MAX_SIGNATURES:
            self._kinds, self._signatures = {}, 0
        alone: list[int] = []
        found: dict[int, list[Problem]] = {}
        new: dict[tuple[_Kind, Hashable], list[int]] = defaultdict(list)
        for kind, places, texts in self._by_kind(heads, alone):
            signatures = kind.signatures(texts)
            known = list(map(kind.known.get, signatures))
            if known.count(_SOUND) == len(known):
                continue
            for at, signature, problems in zip(places, signatures, known, strict=True):
                if problems:
                    found[at] = problems
                elif problems is None:
                    (alone if signature in kind.one_by_one else new[kind, signature]).append(at)

        first = [*(places[0] for places in new.values()), *alone]
        judged = dict(zip(first, self._judge([payloads[at] for at in first]), strict=True))
        rest: list[int] = []
        for (kind, signature), places in new.items():
            problems, by_shape = judged[places[0]]
            if by_shape:
                kind.known[signature] = problems or _SOUND
                found |= dict.fromkeys(places if problems else (), problems)
            else:
                kind.one_by_one.add(signature)
                rest += places[1:]
        self._signatures += len(new)
        judged |= zip(rest, self._judge([payloads[at] for at in rest]), strict=True)
        found |= {at: one.problems for at, one in judged.items() if one.problems}
        return dict(sorted(found.items()))

    def _by_kind(
        self, heads: Sequence[Head | None], alone: list[int]
    ) -> list[tuple[_Kind, list[int], list[bytes]]]:
        """The place and the serialized values of each job. Adds the others to `alone`."""
        commands, contexts, groups = _group(heads, alone)
        kinds: list[tuple[_Kind, list[int], list[bytes]]] = []
        sealed: list[tuple[_Kind, list[int]]] = []
        for key, places in groups.items():
            encrypted = not commands[places[0]].startswith(b"O:")
            if (key, encrypted) not in self._kinds:
                self._kinds[key, encrypted] = _Kind(key.context_entries)
            kind = self._kinds[key, encrypted]
            if key.job != OBJECT_HANDLER or not kind.is_worth_matching(len(places)):
                alone += places
            elif encrypted:
                alone += (at for at in places if commands[at].startswith(b"O:"))
                sealed.append((kind, [at for at in places if not commands[at].startswith(b"O:")]))
            else:
                kinds.append((kind, places, [commands[at] for at in places]))

        opened = iter(
            self._decrypt([commands[at].decode() for _, places in sealed for at in places])
        )
        for kind, places in sealed:
            plain = dict(zip(places, opened, strict=False))
            # Binary data could hide where the command ends and Context begins.
            usable = {
                at: text
                for at, text in plain.items()
                if text and not (at in contexts and BETWEEN in text)
            }
            alone += plain.keys() - usable.keys()
            kinds.append((kind, list(usable), list(usable.values())))
        for kind, places, texts in kinds:
            if len(kind.form.roots) > 1:
                texts[:] = [text + contexts[at] for at, text in zip(places, texts, strict=True)]
        return kinds


def _match(texts: list[bytes], *patterns: Pattern | None) -> list[Hashable | None]:
    """Each pattern gets what those before it did not match."""
    found: list[Hashable | None] = [None] * len(texts)
    for number, pattern in enumerate(filter(None, patterns)):
        if not number:
            found = pattern.signatures(texts)
        elif None in found:
            again = iter(
                pattern.signatures([t for t, s in zip(texts, found, strict=True) if s is None])
            )
            found = [next(again) if signature is None else signature for signature in found]
    return found


def _group(
    heads: Sequence[Head | None], alone: list[int]
) -> tuple[list[bytes], dict[int, bytes], dict[_Key, list[int]]]:
    """Each job's command, the values of its Context, and the places of alike jobs."""
    contexts: dict[int, bytes] = {}
    groups: dict[tuple[str, str, float | None, int], list[int]] = defaultdict(list)
    commands: list[bytes] = []
    for at, head in enumerate(heads):
        if head is None:
            alone.append(at)
            commands.append(b"")
            continue
        data, entries = head.data, 0
        if head.context is not None:
            values = context_entries(head.context)
            contexts[at], entries = BETWEEN.join([b"", *values]), len(values)
        groups[head.job, data.name, head.timeout, entries].append(at)
        commands.append(data.command.encode())
    return commands, contexts, {_Key(*key): places for key, places in groups.items()}
