"""Sorts jobs into those that must get the same verdict, so that one of each is parsed in full.

Every job is matched against a pattern, byte for byte. Any that does not match stays unsorted.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from deploykit.audit.matching.forms import Form
from deploykit.audit.matching.kinds import Group, Kind
from deploykit.audit.matching.patterns import Pattern
from deploykit.audit.matching.readings import Reading

LEARN_AFTER = 16  # jobs that did not match
UNROLL_AFTER = 1000  # jobs that did
EXAMPLES = 16
MAX_KINDS, MAX_SORTS = 5000, 50_000  # past that they are worked out again
MAX_BYTES = 2 << 20  # of a job that is matched, which can take many times its size in memory
UNSORTED = 0


class _Matcher:
    """For the jobs of one kind."""

    def __init__(self, entries: int, numbers: Iterator[int]) -> None:
        self.form = Form([Reading.SERIALIZED, *[Reading.TYPE] * entries])
        self._sorts: dict[Hashable, int] = defaultdict(numbers.__next__, {None: UNSORTED})
        self._pattern: Pattern | None = None
        self._unrolled: Pattern | None = None
        self._matched = 0
        self._missed, self._patience = 0, float(LEARN_AFTER)

    @property
    def size(self) -> int:
        return len(self._sorts)

    def sort(self, texts: list[bytes]) -> Iterator[int]:
        if max(map(len, texts), default=0) > MAX_BYTES:
            texts = [text if len(text) <= MAX_BYTES else b"" for text in texts]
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
            self.form.learn(text)
        self._pattern = Pattern(self.form)
        self._sorts.clear()  # signatures mean something else now
        self._sorts[None] = UNSORTED
        self._unrolled, self._matched = None, 0
        # Compiling a slot costs about as much as parsing a job.
        self._missed, self._patience = 0, max(self._patience, self.form.size) * 1.5
        return self._pattern.signatures(texts)


class Sorter:
    """Gives jobs that must get one verdict the same number, which it takes from `numbers`."""

    def __init__(self, numbers: Iterator[int]) -> None:
        self._numbers = numbers
        self._matchers: dict[Kind, _Matcher] = {}

    def sort(self, jobs: int, groups: Iterable[Group]) -> list[int]:
        """A number for each job. Jobs that share one differ only in what no shape shows."""
        matchers = self._matchers
        if len(matchers) > MAX_KINDS or sum(each.size for each in matchers.values()) > MAX_SORTS:
            matchers.clear()
        sorts = [UNSORTED] * jobs
        for group in groups:
            if (kind := group.kind) not in matchers:
                matchers[kind] = _Matcher(len(kind.context_keys), self._numbers)
            for at, sort in zip(group.places, matchers[kind].sort(group.texts()), strict=True):
                sorts[at] = sort
        return sorts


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
