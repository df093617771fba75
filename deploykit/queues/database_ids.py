"""Which ids of a jobs table may belong to rows that have not been read.

The highest id read is not enough. A transaction can commit a lower id later, so the gaps are kept
and asked for again. And ids start over after TRUNCATE, or at the highest left when MySQL 5.7
restarts, so some rows are kept as witnesses: no id up to a row that still stands was reused.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

Range = tuple[int, int]  # inclusive

GAPS_AT_ONCE = 50_000
WITNESS_EVERY, MAX_WITNESSES = 64, 500


class UnreadIds:
    def __init__(self) -> None:
        self.highest_ever = -1
        self._top = -1  # every id above it is unread
        self._gaps: list[Range] = []
        self._witnesses: list[tuple[int, int]] = []

    def gaps(self, after: int) -> list[Range]:
        """The next of the unread ranges below the top."""
        start = self._first_gap(after)
        gaps = self._gaps[start : start + GAPS_AT_ONCE]
        return [(max(low, after + 1), high) for low, high in gaps]

    def witnesses(self, after: int) -> list[tuple[int, int]] | None:
        """None while more gaps follow those of `gaps`, so that the top must wait its turn."""
        if self._first_gap(after) + GAPS_AT_ONCE < len(self._gaps):
            return None
        return list(self._witnesses)

    def forget_above(self, floor: int) -> None:
        self._top = min(self._top, floor)
        del self._gaps[bisect_left(self._gaps, (floor + 1, 0)) :]
        del self._witnesses[bisect_left(self._witnesses, (floor + 1, 0)) :]

    def mark_read(self, rows: Sequence[tuple[int, int]]) -> None:
        """Takes the id and the print of each row of a page, in order."""
        above = [row for row in rows if row[0] > self._top]
        for number, _ in rows[: len(rows) - len(above)]:
            self._fill(number)
        for number, _ in above:
            if number > self._top + 1:
                self._gaps.append((self._top + 1, number - 1))
            self._top = number
        self._witnesses += reversed(above[::-WITNESS_EVERY])
        del self._witnesses[:-MAX_WITNESSES]
        self.highest_ever = max(self.highest_ever, self._top)

    def _fill(self, number: int) -> None:
        index = self._first_gap(number - 1)
        low, high = self._gaps[index]
        parts = (low, number - 1), (number + 1, high)
        self._gaps[index : index + 1] = [part for part in parts if part[0] <= part[1]]

    def _first_gap(self, after: int) -> int:
        return bisect_right(self._gaps, after, key=lambda gap: gap[1])
