"""How near this process is to a limit on its memory. Only Linux tells.

At the limit itself Python may hang, and a container's kernel kills without a word.
"""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

MAPPED, RESIDENT, DATA = 0, 1, 5  # columns of /proc/self/statm
_RESERVE = 128 << 20  # for stopping in good order; a tenth of a limit at most
_M_ARENA_MAX = -8


class Limit(NamedTuple):
    column: int
    size: int

    def is_near(self, used: list[int]) -> bool:
        return used[self.column] > self.size - min(_RESERVE, self.size // 10)


def limits() -> list[Limit]:
    found = [Limit(RESIDENT, size) for size in cgroup_limits(Path("/"))]
    for column, name in ((MAPPED, resource.RLIMIT_AS), (DATA, resource.RLIMIT_DATA)):
        if (size := resource.getrlimit(name)[0]) != resource.RLIM_INFINITY:
            found.append(Limit(column, size))
    return [*found, Limit(RESIDENT, os.sysconf("SC_PHYS_PAGES") * resource.getpagesize())]


def cgroup_limits(root: Path) -> Iterator[int]:
    """Of our own group and those above it, in either version of cgroups."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                size = _read(root / "sys/fs/cgroup" / controllers / folder / name).strip()
                if size.isdigit():
                    yield int(size)


def is_short(limits: list[Limit]) -> bool:
    used = [int(pages) * resource.getpagesize() for pages in _read("/proc/self/statm").split()]
    return bool(used) and any(limit.is_near(used) for limit in limits)


def share_one_heap(limits: list[Limit]) -> None:
    """glibc maps 64 MB for each thread, which `ulimit -v` counts although it is never used."""
    if any(limit.column == MAPPED for limit in limits):
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _read(path: Path | str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
