"""Has one job of each sort parsed in full, and gives its problems to the others."""

from collections.abc import Callable, Sequence
from itertools import chain, compress
from typing import NamedTuple

from deploykit.audit.matching.sorter import Sort
from deploykit.audit.payloads.envelopes import command_of
from deploykit.audit.payloads.problems import Problem
from deploykit.audit.payloads.signatures import Signature, signatures_in

MAX_SORTS = 50_000  # past that they are worked out again


class Judged(NamedTuple):
    """The result of parsing and judging one job in full."""

    problems: list[Problem]
    by_shape: bool  # no value played a part, so the same goes for every job of its sort
    signatures: Sequence[Signature] = ()  # which each of those has to have right as well


class Alike:
    """Gives each job of a page its problems, while parsing as few of them as it can."""

    def __init__(
        self,
        judge: Callable[[list[bytes]], list[Judged]],
        verify: Callable[[list[Signature]], list[bool]],
        on_sound: Callable[[Sort, bool], None],  # a sort with no problem, and whether it is signed
    ) -> None:
        self._judge, self._verify, self._on_sound = judge, verify, on_sound
        self._forget()

    def problems(
        self, payloads: Sequence[bytes], sorts: Sequence[Sort | None]
    ) -> dict[int, list[Problem]]:
        """Of each payload that has any, by its place and in order."""
        if len(self._known) + len(self._one_by_one) > MAX_SORTS:
            self._forget()
        if self._sound.issuperset(sorts):
            return {}
        examples = {sort: at for at, sort in enumerate(sorts) if sort and sort not in self._known}
        new = {at: sort for sort, at in examples.items() if sort not in self._one_by_one}
        judged = self._in_full(payloads, sorted(new))
        for at, found in judged.items():
            self._learn(new[at], payloads[at], found)

        known = list(map(self._known.get, sorts))
        alone = [at for at, problems in enumerate(known) if problems is None and at not in judged]
        judged |= self._in_full(payloads, alone + self._wrongly_signed(payloads, sorts))
        for at, found in judged.items():
            known[at] = found.problems
        return {at: problems for at, problems in enumerate(known) if problems}

    def _forget(self) -> None:
        self._known: dict[Sort | None, list[Problem]] = {}
        self._sound: set[Sort] = set()  # known to need nothing more
        self._signed: set[Sort] = set()
        self._one_by_one: set[Sort] = set()

    def _in_full(self, payloads: Sequence[bytes], places: list[int]) -> dict[int, Judged]:
        return dict(zip(places, self._judge([payloads[at] for at in places]), strict=True))

    def _learn(self, sort: Sort, payload: bytes, judged: Judged) -> None:
        signed = {it for it in judged.signatures if it.hash is not None}
        # Those of an encrypted job, for one, are not to be found without parsing.
        if not judged.by_shape or (signed and not signed.issubset(_signatures(payload))):
            self._one_by_one.add(sort)
            return
        self._known[sort] = judged.problems
        if signed:
            self._signed.add(sort)
        elif not judged.problems:
            self._sound.add(sort)
        if not judged.problems:
            self._on_sound(sort, bool(signed))

    def _wrongly_signed(self, payloads: Sequence[bytes], sorts: Sequence[Sort | None]) -> list[int]:
        places = list(compress(range(len(sorts)), map(self._signed.__contains__, sorts)))
        found = [_signatures(payloads[at]) for at in places]
        valid = self._verify(list(chain.from_iterable(found)))
        owners = (at for at, signatures in zip(places, found, strict=True) for _ in signatures)
        return sorted({at for at, is_valid in zip(owners, valid, strict=True) if not is_valid})


def _signatures(payload: bytes) -> list[Signature]:
    return signatures_in(command_of(payload))
