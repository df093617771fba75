"""How far one queue has been read, and what to ask for next. No I/O.

Jobs go round: pending, reserved, delayed, pending. Read one after another, the three keys could
each miss the same job. So a pass first repeats one atomic read of the *front* (the rest of the
list and the low end of both sets) until that fits in a page. Any job that it did not see is then
deep in a set, which it can leave only after all that is ahead of it. Those spans are read next,
and if one of them has lost members meanwhile, the pass is not `settled`.

Checking a span makes Redis hash all its jobs. A deep set of delayed jobs is spared that while Redis
has given no news of its key, its low end is as it was, and so is the size of every span.

The middle of a long list is read several pages at a time: see `runs.py`.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from deploykit.facts import JobState
from deploykit.queues.redis.connection import Word
from deploykit.queues.redis.runs import LONG, Run
from deploykit.queues.seen import Job, Seen

# The first three are as in the scripts.
PIECE_JOBS, PIECE_BYTES, HASH = 1000, 1 << 20, 10
FRONT_PIECES = 5
MOST_COUNTED = 500  # spans, of seven arguments each; ElastiCache Serverless takes 3,999
PARTS = (b"delayed", b"reserved", b"notify")  # of a queue: how the names of its other keys end

Cut = tuple[bytes, bytes]  # a score, and the start of a member
EDGE: Cut = (b"", b"")
SETS: dict[JobState, int] = {"reserved": 2, "delayed": 3}  # their places in KEYS


@dataclass(eq=False)
class Span:
    """A stretch of a sorted set, with a short hash of each member that it had when last read."""

    state: JobState
    start: Cut = EDGE
    end: Cut = EDGE
    hashes: bytes = b""
    size: int = 0
    changed: bool = False  # known to differ, so worth sending the hashes for
    current: bool = False  # read in this pass
    vouched: bool = False  # read since the last news of its key

    @property
    def weight(self) -> float:
        return max(len(self.hashes) / HASH / PIECE_JOBS, self.size / PIECE_BYTES)

    def words(self, instead_of_hashes: str | None) -> list[Word]:
        digest = f"{len(self.hashes) // HASH}:{hashlib.sha1(self.hashes).hexdigest()}"
        return [SETS[self.state], *self.start, *self.end, digest, instead_of_hashes or self.hashes]


class ScriptCall(NamedTuple):
    """One call of read.lua."""

    cursor: "Cursor"
    spans: list[Span]
    front: bool
    counted: Sequence[Span] = ()

    @property
    def fetches(self) -> bool:
        return self.front or self.spans[0].changed

    def words(self) -> list[Word]:
        read = (span.words(None if self.fetches else "?") for span in self.spans)
        counted = (span.words("#") for span in self.counted)
        how = self.front and (1 if self.cursor.begun else 2)
        return [int(how), *self.cursor.position, *chain(*read, *counted)]


_START = (-1, b"", b"")  # the index and hash of the last job read, and the hash of the head


class Cursor:
    def __init__(self, key: bytes, seen: Seen) -> None:
        self.keys = (key, key + b":reserved", key + b":delayed")
        self.position: tuple[int, bytes, bytes] = _START
        self.seen = seen
        self._spans = {state: [Span(state)] for state in SETS}
        self.has_news = False  # the set of delayed jobs may have changed
        self.begin_pass(watched=False)

    @property
    def is_deep(self) -> bool:
        return len(self._spans["delayed"]) > FRONT_PIECES

    @property
    def is_unlikely(self) -> bool:
        """It is named like a part of another queue, and no list has been found there."""
        return self.keys[0].rpartition(b":")[2] in PARTS and self.position == _START

    def begin_pass(self, *, watched: bool) -> None:
        self._counts = watched and self.is_deep
        self._only_counted = False
        self.settled = True
        self.stalls = 0  # reads that left more of the list unread, less those that gained on it
        self.left = 0
        self._front_read = self.begun = False
        self.run: Run | None = None  # to be read before the next step
        self._spans = {state: _merged(spans) for state, spans in self._spans.items()}

    def steps(self) -> list[ScriptCall]:
        """For the next round trip. Empty once the pass is over."""
        if self.has_news:
            self._distrust()
        if self._front_read:
            return [ScriptCall(self, [span], False) for span in self._all() if not span.current]
        if self._counts:
            low, *deep = self._spans["delayed"]
            reserved = self._spans["reserved"]
            # Those past the limit stay out of date, and so get steps of their own.
            return [ScriptCall(self, [*_low_end(reserved), low], True, deep[:MOST_COUNTED])]
        front = [span for spans in self._spans.values() for span in _low_end(spans)]
        steps = [ScriptCall(self, front, True)]
        if not self.begun:  # the front is likely to fit, so check the rest right behind it
            steps += [ScriptCall(self, [span], False) for span in self._all() if span not in front]
        return steps

    def take(self, step: ScriptCall, reply: list[Any]) -> Iterator[tuple[JobState, list[Job]]]:
        """Moves on past a step's reply, and gives the jobs in it. Some may have been `seen`."""
        pending, *parts = reply
        whole = len(parts) == len(step.spans) + len(step.counted)
        if step.front:
            self.begun = True
            jobs, caught_up = self._take_list(pending)
            whole &= caught_up
            yield "pending", jobs
        read: list[Span] = []
        for span, part in zip(step.spans, parts, strict=False):
            span.changed = part != 0
            if isinstance(part, list):
                pieces = self._split(span, part[1], step.front)
                read += [piece for piece in pieces if not piece.changed]
                whole &= not pieces[-1].changed
                yield span.state, part[0]
            elif span.changed:
                whole = False
            else:
                read.append(span)
        if step.front:
            self._front_read = whole
        for span in read:
            span.current, span.vouched = self._front_read, True
        if step.counted:
            low_end_on = parts[len(step.spans) - 1 :]
            self.has_news |= any(part != 0 for part in low_end_on)
            for span, part in zip(step.counted, low_end_on[1:], strict=False):
                span.changed, span.current = part != 0, span.vouched and whole
            self._only_counted = True

    def take_run(self, start: int, reply: list[Job]) -> list[Job]:
        """The new jobs in a page of the run, which ends if there are none."""
        new = self.run.take(start, reply) if self.run else []
        if not new:
            self.run = None
        elif isinstance(last := new[-1], bytes):  # as the last always is
            digest = hashlib.sha1(last).hexdigest().encode()
            self.position = (start + len(reply) - 1, digest, self.position[2])
            self.left -= len(new)
        return new

    def _distrust(self) -> None:
        for span in self._spans["delayed"]:
            span.vouched = False
        for span in self._spans["delayed"][1:] if self._only_counted else ():
            span.current = False
        self.has_news, self._only_counted = False, False

    def _all(self) -> list[Span]:
        return [span for spans in self._spans.values() for span in spans]

    def _take_list(self, reply: list[Any]) -> tuple[list[Job], bool]:
        index, last, head, first, left, new, weight = reply
        if first is not None and not self.seen.has(first):
            # What was taken for the last job read is a copy of it, as `queue:retry` makes.
            self.position = _START
            return [], False
        self.position = (index, last, head)
        self.stalls = self.stalls + 1 if left and left >= self.left else max(self.stalls - 1, 0)
        self.left = left
        self.run = Run(self.keys[0], index, left, new, weight) if new and left >= LONG else None
        return new, left == 0

    def _split(self, span: Span, reply: list[Any], in_front: bool) -> list[Span]:
        pieces, start = [], span.start
        for hashes, size, cut in reply:
            end = (cut[0], cut[1]) if cut else span.end
            pieces.append(Span(span.state, start, end, hashes, size))
            start = end
        found = {each for piece in pieces for each in _each(piece.hashes)} if span.hashes else ()
        missing = b"".join(each for each in _each(span.hashes) if each not in found)
        if reply[-1][2]:  # the page was full before the span's end
            pieces.append(Span(span.state, start, span.end, missing, changed=True))
        elif missing and not in_front:
            self.settled = False
        spans = self._spans[span.state]
        at = spans.index(span)
        spans[at : at + 1] = pieces
        return pieces


def _each(hashes: bytes) -> Iterator[bytes]:
    return (hashes[at : at + HASH] for at in range(0, len(hashes), HASH))


def _low_end(spans: list[Span]) -> Iterator[Span]:
    weight = 0.0
    for span in spans:
        if weight >= FRONT_PIECES:
            return
        weight += span.weight
        yield span


def _merged(spans: list[Span]) -> list[Span]:
    """Spans that have shrunk are joined to their neighbours. None is current."""
    merged: list[Span] = []
    for span in spans:
        span.current = False
        if merged and (last := merged[-1]).weight + span.weight <= 1:
            last.end, last.hashes = span.end, last.hashes + span.hashes
            last.size += span.size
            last.vouched &= span.vouched
        else:
            merged.append(span)
    return merged
