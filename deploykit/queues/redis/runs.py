"""The middle of a long list, as pages that can be asked for before earlier ones are back. No I/O.

Workers shift the list meanwhile, so the pages overlap, and each has to go on where the last ended.
The script reads the list's end, and checks that its place was not mistaken.

Passing jobs through Lua costs Redis several times as much as a bare LRANGE, but only a script can
stop at a number of bytes. So LRANGE is for *even* lists: those that weigh what their first page
suggests, which leaves no room for many large jobs.
"""

from collections.abc import Iterator
from statistics import fmean

from deploykit.queues.redis.client import Lua, reading_script
from deploykit.queues.redis.connection import Command
from deploykit.queues.seen import Job, numbers_of

LONG = 1000  # jobs, as in read.lua
OVERHEAD = 1.1  # Redis's memory for each byte of a list
SPARE_BYTES = 16 << 20  # that the rest may weigh beyond that
HEAVIEST_PAGE = 1.2  # a first page that outweighs the average would make room for large jobs
FIRST_OVERLAP, LEAST_OVERLAP = 200, 30  # jobs

_RANGE = reading_script("range.lua")


class Run:
    def __init__(self, key: bytes, index: int, left: int, page: list[Job], weight: int) -> None:
        """`page` ended at `index`. `weight` is the list's memory for each job, if that is known."""
        self._key, self._first, self._left = key, index + 1, left
        job_bytes = fmean(len(job) for job in page if isinstance(job, bytes)) + 1
        excess = (weight - job_bytes * OVERHEAD) * left
        self._is_even = job_bytes <= weight * HEAVIEST_PAGE and excess <= SPARE_BYTES
        self._job_bytes = job_bytes if self._is_even else 1.5 * max(job_bytes, weight)
        self._index, self._tail = index, numbers_of(page[-LEAST_OVERLAP:])
        self._overlap = FIRST_OVERLAP

    def calls(self, jobs: int, size: int) -> Iterator[tuple[int, Command | Lua]]:
        """Each within that budget, with the index at which it starts."""
        count = min(jobs, int(size / self._job_bytes)) or 1
        # Short pages may be so only because of a few large jobs, so the script soon looks again.
        for first in range(self._first, self._first + min(self._left, count * count), count):
            start = max(first - min(self._overlap, count // 4 + 1), 0)
            if self._is_even:
                yield start, ("LRANGE", self._key, start, first + count - 1)
            else:
                yield start, Lua(_RANGE, [self._key], [first + count - start, size, start])

    def take(self, start: int, reply: list[Job]) -> list[Job]:
        """The jobs after those that have been read. None, if it does not hold their end."""
        expected, tail = self._index - start, self._tail
        numbers = numbers_of(reply[: max(2 * expected + 2, 0)])
        # Further on, if this page was read before the last one.
        for at in sorted(range(len(numbers)), key=lambda at: abs(at - expected)):
            common = min(at + 1, len(tail))
            if numbers[at + 1 - common : at + 1] == tail[-common:]:
                self._index, self._tail = start + len(reply) - 1, numbers_of(reply[-LEAST_OVERLAP:])
                self._overlap = max(3 * abs(at - expected) + LEAST_OVERLAP, self._overlap // 2)
                return reply[at + 1 :]
        return []
