"""Has one job of each sort parsed in full, and gives its problems to the others."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from deploykit.audit.problems import Problem
from deploykit.audit.sorter import MAX_SORTS, UNSORTED


class Judged(NamedTuple):
    problems: list[Problem]
    by_shape: bool  # no value played a part, so the same goes for every job of its sort


class Alike:
    def __init__(self, judge: Callable[[list[bytes]], list[Judged]]) -> None:
        self._judge = judge
        self._known: dict[int, list[Problem]] = {}
        self._sound: set[int] = set()
        self._one_by_one = {UNSORTED}

    def problems(self, payloads: Sequence[bytes], sorts: Sequence[int]) -> dict[int, list[Problem]]:
        """Of each payload that has any, by its place and in order."""
        if len(self._known) + len(self._one_by_one) > MAX_SORTS:
            self._known, self._sound, self._one_by_one = {}, set(), {UNSORTED}
        if self._sound.issuperset(sorts):
            return {}
        known = list(map(self._known.get, sorts))
        alone: list[int] = []
        new: dict[int, list[int]] = defaultdict(list)
        for at in [at for at, problems in enumerate(known) if problems is None]:
            (alone if sorts[at] in self._one_by_one else new[sorts[at]]).append(at)

        first = [*(places[0] for places in new.values()), *alone]
        judged = dict(zip(first, self._judge([payloads[at] for at in first]), strict=True))
        rest: list[int] = []
        for sort, (one, *others) in new.items():
            if judged[one].by_shape:
                self._known[sort] = judged[one].problems
                if not judged[one].problems:
                    self._sound.add(sort)
                judged |= dict.fromkeys(others, judged[one])
            else:
                self._one_by_one.add(sort)
                rest += others
        judged |= zip(rest, self._judge([payloads[at] for at in rest]), strict=True)
        for at, found in judged.items():
            known[at] = found.problems
        return {at: problems for at, problems in enumerate(known) if problems}
