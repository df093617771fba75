"""One measure: deploykit's runs, the baseline's, and how far apart they have to be."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Figure:
    name: str
    ours: Sequence[float]
    against: str = ""
    theirs: Sequence[float] = ()
    unit: str = "s"
    must: float | None = None  # the most that `score` may be
    goal: float | None = None
    relative: bool = True  # whether those limits are shares of the baseline

    @property
    def score(self):
        return median(self.ours) / (median(self.theirs) if self.relative else 1)

    @property
    def misses_must(self):
        return self.must is not None and self.score > self.must

    def __str__(self):
        lines = [self.name, f"  {'deploykit':<24}{self._spread(self.ours)}"]
        if self.theirs:
            ratio = median(self.ours) / median(self.theirs)
            lines.append(f"  {self.against:<24}{self._spread(self.theirs)}")
            lines.append(f"  {'ratio':<24}{ratio:.3f} ({1 / ratio:.1f}x)")
        for word, limit in (("must", self.must), ("goal", self.goal)):
            if limit is not None:
                met = "met" if self.score <= limit else "NOT MET"
                lines.append(f"  {word:<24}at most {limit:.3g}: {met}")
        return "\n".join(lines)

    def _spread(self, runs):
        return (
            f"{median(runs):.4g} {self.unit} ({min(runs):.4g} to {max(runs):.4g}, {len(runs)} runs)"
        )


def interleaved(runs, **methods):
    """Each method's results. They take turns, so that a busy moment of the machine hits all."""
    results = {name: [] for name in methods}
    for _ in range(runs):
        for name, method in methods.items():
            results[name].append(method())
    return results
