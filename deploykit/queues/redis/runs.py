"""Reading the middle of a long list with a bare LRANGE. No I/O.

Passing jobs through Lua costs Redis several times as much, but only a script can stop at a number
of bytes. So this is for lists that weigh what their first page suggests, which leaves no room for
many large jobs. The script reads the list's end, and checks that its place was not mistaken.
"""

import hashlib
from typing import NamedTuple

from deploykit.queues.redis.connection import Command

OVERHEAD = 1.1  # Redis's memory for each byte of a list
SPARE_BYTES = 16 << 20  # that the rest may weigh beyond that
FIRST_OVERLAP, LEAST_OVERLAP = 200, 10


class Run(NamedTuple):
    left: int
    job_bytes: int
    overlap: int = FIRST_OVERLAP  # jobs read again, because workers shift the list meanwhile

    def command(self, key: bytes, index: int, jobs: int, size: int) -> Command:
        """For what follows the job that was at `index`, within a budget."""
        count = min(self.left, jobs, size // self.job_bytes) or 1
        return ("LRANGE", key, self._start(index), index + count)

    def take(
        self, index: int, last: bytes, reply: list[bytes]
    ) -> "tuple[list[bytes], int, Run | None]":
        """The jobs after the one whose hash is `last`, the final one's index, and what remains."""
        start = self._start(index)
        for at in reversed(range(min(len(reply), index - start + 1))):
            if hashlib.sha1(reply[at]).hexdigest().encode() == last:
                new, shift = reply[at + 1 :], index - start - at
                rest = Run(self.left - len(new), self.job_bytes, 3 * shift + LEAST_OVERLAP)
                return new, start + len(reply) - 1, rest if new and rest.left > 0 else None
        return [], index, None  # it has moved too far, and the script will search for it

    def _start(self, index: int) -> int:
        return max(index - self.overlap, 0)


def even_run(page: list[bytes], left: int, weight: int) -> Run | None:
    """`weight` is the list's memory for each job, if it was asked for."""
    if not page or not weight:
        return None
    job_bytes = sum(map(len, page)) // len(page) + 1
    excess = (weight - job_bytes * OVERHEAD) * (left + len(page))
    return Run(left, job_bytes) if excess <= SPARE_BYTES else None
