"""Telling, from one look at the process table after another, whether the workers came back."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from deploykit.workers.table import Artisan, Kind

CRASHES_TO_GIVE_UP = 2  # Supervisor gives up for good after four


def census(workers: Sequence[Artisan]) -> Counter[Kind]:
    """How many workers of each kind are meant to keep running."""
    return Counter(worker.duty for worker in _lasting(workers))


def _lasting(workers: Sequence[Artisan]) -> list[Artisan]:
    """A fork, which a worker makes for each command that it runs, looks just like its parent."""
    pids = {worker.pid for worker in workers}
    return [w for w in workers if not w.short_lived and w.process.ppid not in pids]


@dataclass
class Comeback:
    release: str
    expected: Counter[Kind]
    old: Collection[int]  # workers that were allowed to outlast the switch
    pcntl: bool  # without it, nothing shows that a worker has reached its loop
    owed: Counter[Kind] = field(default_factory=Counter)  # besides, by a worker manager
    present: list[Artisan] = field(default_factory=list)
    strays: list[Artisan] = field(default_factory=list)
    seen: dict[int, Kind] = field(default_factory=dict)
    _first_working: dict[int, float] = field(default_factory=dict)
    _ended: Collection[int] = ()
    _steady: dict[int, Kind] = field(default_factory=dict)

    def look(self, workers: Sequence[Artisan], ended: Collection[int], now: float) -> None:
        """`ended` are those of `seen` that are gone. One that is not listed may be in an exec."""
        self._ended = ended
        new = [worker for worker in _lasting(workers) if worker.pid not in self.old]
        self.strays = [w for w in new if w.in_loop and w.release not in (None, self.release)]
        self.present = [w for w in new if w not in self.strays]
        for worker in self.present:
            self.seen[worker.pid] = worker.duty
            if not worker.gated and (worker.in_loop or not self.pcntl):
                since = self._first_working.setdefault(worker.pid, now)
                if now - since >= self._proof_seconds(worker):
                    self._steady[worker.pid] = worker.duty

    @property
    def missing(self) -> Counter[Kind]:
        return (self.expected | self.owed) - (Counter(self._steady.values()) & census(self.present))

    @property
    def proven_at(self) -> float | None:
        """When nobody will be missing, if all are in their loops already and stay there."""
        working = [worker for worker in self.present if worker.pid in self._first_working]
        if (self.expected | self.owed) - census(working):
            return None
        ends = (self._first_working[it.pid] + self._proof_seconds(it) for it in working)
        return max(ends, default=0)

    @property
    def crashing(self) -> bool:
        """Whether workers of some kind keep ending, and none has stayed."""
        ended = Counter(self.seen[pid] for pid in self._ended)
        working = set(self._steady.values())
        return any(n >= CRASHES_TO_GIVE_UP and kind not in working for kind, n in ended.items())

    def _proof_seconds(self, worker: Artisan) -> float:
        """A worker with a broken listener, or no cache, dies soon after entering the loop."""
        if not self.pcntl:
            return 2
        return 0 if worker.number("max-jobs") else 0.5
