"""Sorts jobs into those that must get the same verdict, so that one of each is parsed in full.

Every job is matched against a pattern, byte for byte. Any that does not match stays unsorted.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from deploykit.audit.envelopes import OBJECT_HANDLER, context_entries
from deploykit.audit.forms import Form
from deploykit.audit.patterns import BETWEEN, Pattern
from deploykit.audit.readings import Reading
from deploykit.facts import Head

LEARN_AFTER = 16  # jobs that did not match; compiling costs about as much as parsing so many
UNROLL_AFTER = 1000  # jobs that did
EXAMPLES = 32
MAX_KINDS, MAX_SORTS = 5000, 50_000  # past that they are worked out again
UNSORTED, ENCRYPTED = 0, -1  # the second, only from a sorter that cannot decrypt


class _Key(NamedTuple):
    job: str
    name: str
    timeout: float | None
    context_entries: int


class _Kind:
    """The jobs of one class."""

    def __init__(self, entries: int, numbers: Iterator[int]) -> None:
        self.form = Form([Reading.SERIALIZED, *[Reading.TYPE] * entries])
        self._sorts: dict[Hashable, int] = defaultdict(numbers.__next__, {None: UNSORTED})
        self._pattern: Pattern | None = None
        self._unrolled: Pattern | None = None
        self._matched = 0
        self._missed, self._patience = 0, float(LEARN_AFTER)

    def is_worth_matching(self, jobs: int) -> bool:
        worth = self._pattern is not None or self._missed + jobs >= self._patience
        self._missed += 0 if worth else jobs
        return worth

    @property
    def size(self) -> int:
        return len(self._sorts)

    def sort(self, texts: list[bytes]) -> Iterator[int]:
        return map(self._sorts.__getitem__, self._signatures(texts))

    def _signatures(self, texts: list[bytes]) -> list[Hashable | None]:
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
        self._pattern = Pattern(self.form)
        self._sorts.clear()  # signatures mean something else now
        self._sorts[None] = UNSORTED
        self._unrolled, self._matched = None, 0
        self._missed, self._patience = 0, self._patience * 1.5
        return self._pattern.signatures(texts)


class Sorter:
    """`numbers` are those that it gives to the sorts."""

    def __init__(
        self,
        decrypt: Callable[[list[str]], list[bytes | None]] | None,
        numbers: Iterator[int] | None = None,
    ) -> None:
        self._decrypt, self._numbers = decrypt, numbers or count(UNSORTED + 1)
        self._kinds: dict[tuple[_Key, bool], _Kind] = {}

    def sort(self, heads: Sequence[Head | None]) -> list[int]:
        """A number for each job. Jobs that share one differ only in what no shape shows."""
        if len(self._kinds) > MAX_KINDS or sum(k.size for k in self._kinds.values()) > MAX_SORTS:
            self._kinds = {}
        sorts = [UNSORTED] * len(heads)
        for kind, places, texts in self._by_kind(heads, sorts):
            for at, sort in zip(places, kind.sort(texts), strict=True):
                sorts[at] = sort
        return sorts

    def _by_kind(
        self, heads: Sequence[Head | None], sorts: list[int]
    ) -> list[tuple[_Kind, list[int], list[bytes]]]:
        """The place and the serialized values of each job that may match."""
        commands, contexts, groups = _group(heads)
        kinds: list[tuple[_Kind, list[int], list[bytes]]] = []
        sealed: list[tuple[_Kind, list[int]]] = []
        for key, places in groups.items():
            encrypted = not commands[places[0]].startswith(b"O:")
            if (key, encrypted) not in self._kinds:
                self._kinds[key, encrypted] = _Kind(key.context_entries, self._numbers)
            kind = self._kinds[key, encrypted]
            if encrypted and not self._decrypt:
                for at in places:
                    sorts[at] = ENCRYPTED
            elif key.job != OBJECT_HANDLER or not kind.is_worth_matching(len(places)):
                continue
            elif encrypted:
                sealed.append((kind, [at for at in places if not commands[at].startswith(b"O:")]))
            else:
                kinds.append((kind, places, [commands[at] for at in places]))

        locked = [commands[at].decode() for _, places in sealed for at in places]
        opened = iter(self._decrypt(locked) if self._decrypt else ())
        for kind, places in sealed:
            plain = dict(zip(places, opened, strict=False))
            # Binary data could hide where the command ends and Context begins.
            usable = {
                at: text
                for at, text in plain.items()
                if text and not (at in contexts and BETWEEN in text)
            }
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
    heads: Sequence[Head | None],
) -> tuple[list[bytes], dict[int, bytes], dict[_Key, list[int]]]:
    """Each job's command, the values of its Context, and the places of alike jobs."""
    contexts: dict[int, bytes] = {}
    groups: dict[tuple[str, str, float | None, int], list[int]] = defaultdict(list)
    commands: list[bytes] = []
    for at, head in enumerate(heads):
        if head is None:
            commands.append(b"")
            continue
        data, entries = head.data, 0
        if head.context is not None:
            values = context_entries(head.context)
            contexts[at], entries = BETWEEN.join([b"", *values]), len(values)
        groups[head.job, data.name, head.timeout, entries].append(at)
        commands.append(data.command.encode())
    return commands, contexts, {_Key(*key): places for key, places in groups.items()}
