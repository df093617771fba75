"""Telling, from one look at the process table after another, whether the workers came back."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from deploykit.workers.table import Artisan, Kind

CRASHES_TO_GIVE_UP = 2  # Supervisor gives up for good after four


def census(workers: Sequence[Artisan]) -> Counter[Kind]:
    """How many lasting workers there are of each kind. A job's forks are not workers."""
    pids = {worker.pid for worker in workers}
    return Counter(w.kind for w in workers if not w.short_lived and w.process.ppid not in pids)


@dataclass
class Comeback:
    release: str
    expected: Counter[Kind]
    old: Collection[int]  # workers that were allowed to outlast the switch
    pcntl: bool  # without it, nothing shows that a worker has reached its loop
    present: list[Artisan] = field(default_factory=list)
    strays: list[Artisan] = field(default_factory=list)
    _first_working: dict[int, float] = field(default_factory=dict)
    _seen: dict[int, Kind] = field(default_factory=dict)
    _steady: dict[int, Kind] = field(default_factory=dict)

    def look(self, workers: Sequence[Artisan], now: float) -> None:
        new = [w for w in workers if w.pid not in self.old and not w.short_lived]
        self.strays = [w for w in new if w.in_loop and w.release not in (None, self.release)]
        self.present = [w for w in new if w not in self.strays]
        for worker in self.present:
            self._seen[worker.pid] = worker.kind
            if not worker.gated and (worker.in_loop or not self.pcntl):
                since = self._first_working.setdefault(worker.pid, now)
                if now - since >= self._proof_seconds(worker):
                    self._steady[worker.pid] = worker.kind

    @property
    def missing(self) -> Counter[Kind]:
        return self.expected - (Counter(self._steady.values()) & census(self.present))

    @property
    def crashing(self) -> bool:
        """Whether workers of some kind keep ending, and none has stayed."""
        alive = {worker.pid for worker in self.present}
        ended = Counter(kind for pid, kind in self._seen.items() if pid not in alive)
        working = set(self._steady.values())
        return any(n >= CRASHES_TO_GIVE_UP and kind not in working for kind, n in ended.items())

    def _proof_seconds(self, worker: Artisan) -> float:
        """A worker that cannot reach its cache dies just after entering the loop."""
        if not self.pcntl:
            return 2
        return 0 if worker.number("max-jobs") else 0.05
