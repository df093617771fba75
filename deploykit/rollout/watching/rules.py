"""When failures count against a release, and when enough has been seen. No I/O.

Each class has a score, and so have all classes together. A job that fails adds `FAILURE`, one that
runs takes 1 away, and at `LIMIT` the workers stop. So five failures in a row stop a class, as does
a lasting rate above one in five. The hosts keep the scores, in `agent/php/job_log.php`.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec import Struct

from deploykit.app.questions.about_watch import PastFailure
from deploykit.events import Watched

FAILURE = 4
LIMIT = 5 * FAILURE
FEW = 3  # jobs. When so many have failed by the end and none has run, that is enough too.
LATELY, TODAY = 600, 86_400  # seconds
OFTEN = 5  # failures in a day
IDLE_SECONDS = 0.5
ENDS = {"timeout": "a timeout", "exit": "exit()", "FatalError": "a fatal error"}  # of a worker
CRASH = 2 * FAILURE  # Supervisor gives up on a worker that ends four times as it starts

# A job that a rate limiter has sent back too often never ran.
_NEVER_RAN = r"\w+ \S+ Illuminate\\Queue\\MaxAttemptsExceededException"
_CUT_OFF = {rf"Illuminate\Queue\{it}ExceededException" for it in ("MaxAttempts", "Timeout")}
_NOT_A_BUG = r"(?!\S*Error(Exception)?$)\S+"


class Failure(Struct, frozen=True):
    exception: str  # its class, or one of `ENDS`
    place: str  # a file and a line

    @property
    def ended_its_worker(self) -> bool:
        return self.exception in ENDS


class Counts(Struct, frozen=True):
    """Of one class's jobs."""

    ran: int = 0
    failed: int = 0
    retried: int = 0  # they threw, and went back for another try
    excused: int = 0  # failures that say nothing about the release
    first: Failure | None = None

    @property
    def harmed(self) -> int:
        return self.failed + self.retried

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.ran + other.ran,
            self.failed + other.failed,
            self.retried + other.retried,
            self.excused + other.excused,
            self.first or other.first,
        )


class Sighting(Struct, frozen=True):
    """What the workers of one host, or of all, have written so far."""

    classes: dict[str, Counts] = {}
    verdicts: dict[str, str] = {}  # "stopped" or "parked"
    workers: int = 0
    idle: float = 0  # for how many seconds

    @property
    def stopped(self) -> list[str]:
        return sorted(name for name, verdict in self.verdicts.items() if verdict == "stopped")


def for_hosts(
    *,
    exempt: Iterable[str],
    failures: Sequence[PastFailure],
    retried: Mapping[str, int],
    renamed: Mapping[str, str] = {},
) -> dict[str, object]:
    """`excused` is matched against "failed|retried CLASS EXCEPTION"."""
    tally = Counter((it.class_name, it.cause) for it in failures)
    known = {it[:2] for it in failures if it.ago <= LATELY or tally[it[:2]] >= OFTEN}
    known |= {(name, end) for name, cause in known if cause in _CUT_OFF for end in ENDS}
    # Why they were sent back is not stored. If the class has failed too, that tells.
    unexplained = {name for name, jobs in retried.items() if jobs >= FEW} - {it for it, _ in known}
    excuses = [
        _NEVER_RAN,
        *(rf"\w+ {_quoted(name)} \S+" for name in sorted(exempt)),
        *(
            rf"\w+ {_quoted(renamed.get(name, name))} {_quoted(cause)}"
            for name, cause in sorted(known)
        ),
        *(
            rf"retried {_quoted(renamed.get(name, name))} {_NOT_A_BUG}"
            for name in sorted(unexplained)
        ),
    ]
    return {
        "failure": FAILURE,
        "graver": dict.fromkeys(ENDS, CRASH),
        "limit": LIMIT,
        "excused": f"^(?:{'|'.join(excuses)})$",
    }


def _quoted(name: str) -> str:
    return re.escape(name.lstrip("\\"))


def together(hosts: Collection[Sighting]) -> Sighting:
    classes: dict[str, Counts] = {}
    for name, counts in (entry for host in hosts for entry in host.classes.items()):
        classes[name] = classes.get(name, Counts()) + counts
    parked_first = sorted(
        (it for host in hosts for it in host.verdicts.items()), key=lambda it: it[1]
    )
    idle = min((host.idle for host in hosts if host.workers), default=0)
    return Sighting(classes, dict(parked_first), sum(host.workers for host in hosts), idle)


def not_seen(seen: Sighting, waiting: Iterable[str]) -> list[str]:
    ended = {name for name, it in seen.classes.items() if it.ran or it.harmed or it.excused}
    return sorted({*waiting, *seen.classes} - ended)


def has_seen_enough(seen: Sighting, waiting: Collection[str] | None) -> bool:
    """`waiting` is None where a queue cannot be read. The workers are known to have started."""
    if not seen.workers or seen.idle >= IDLE_SECONDS:
        return True
    judged = (it for name, it in seen.classes.items() if name not in seen.verdicts)
    in_doubt = any(it.ran < FAILURE * it.harmed for it in judged)
    return waiting is not None and not in_doubt and not not_seen(seen, waiting)


def never_ran(seen: Sighting) -> list[str]:
    """At the end: classes of which too few jobs came to reach the limit, and all of them failed."""
    hopeless = {name for name, it in seen.classes.items() if it.harmed >= FEW and not it.ran}
    return sorted(hopeless - seen.verdicts.keys())


def summary(seen: Sighting, waiting: Iterable[str]) -> Watched:
    classes = seen.classes
    return Watched(
        workers=seen.workers,
        ran={name: it.ran for name, it in sorted(classes.items()) if it.ran},
        failed={name: it.harmed for name, it in sorted(classes.items()) if it.harmed},
        excused={name: it.excused for name, it in sorted(classes.items()) if it.excused},
        not_seen=tuple(not_seen(seen, waiting)),
    )
