"""Which harmed jobs are set aside, and which findings then no longer block."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from deploykit.findings import Finding, Report, Severity
from deploykit.spelling import class_key

_SIDE_EFFECTS = {
    b"laravel_unique_job_key": "Some are unique jobs, and keep their locks: until they have run, "
    "or `uniqueFor` has passed, Laravel drops new dispatches of the same job.",
    b'"batchId":"': "Some belong to batches, which cannot finish until they have run.",
}


class Choice(NamedTuple):
    """A job that is to be parked or waited for."""

    fingerprint: str
    named: bool  # by --park


class _Names(msgspec.Struct, gc=False):
    uuid: Any = None
    id: Any = None
    data: Any = None
    shown: Any = msgspec.field(name="displayName", default=None)


class ParkingPolicy:
    """Chooses the jobs to park or wait for, and restates the audit's report without them."""

    def __init__(self, classes: Iterable[str]) -> None:
        self.side_effects: set[str] = set()
        self._named = {class_key(name): name for name in classes}
        self._matched: set[str] = set()
        self._taken: set[object] = set()  # the kinds of finding that a chosen job has
        self._asked_for: set[object] = set()  # and that one named by --park has
        self._left: set[object] = set()  # and that one has which stays
        self._cleared: Counter[Finding] = Counter()

    @property
    def unmatched(self) -> list[str]:
        return [self._named[name] for name in sorted(self._named.keys() - self._matched)]

    def choose(
        self, payload: bytes, findings: Sequence[Finding], *, any_class: bool
    ) -> Choice | None:
        """None for a job that stays."""
        harms = [it for it in findings if it.severity is not Severity.WARNING]
        if not harms:
            return None
        fingerprint, classes = identify(payload)
        named = self._named.keys() & {it.lower() for it in (*classes, *map(subject, harms))}
        if not (named or (any_class and any(it.blocks() for it in harms))):
            self._left.update(map(_kind, harms))
            return None
        self._matched |= named
        self._taken.update(map(_kind, harms))
        self._asked_for.update(map(_kind, harms if named else ()))
        self.side_effects.update(it for sign, it in _SIDE_EFFECTS.items() if sign in payload)
        return Choice(fingerprint, bool(named))

    def note_cleared(self, report: Report) -> None:
        """The awaited jobs have run, so their findings are over."""
        for it in report.findings:
            if _kind(it) not in self._asked_for:
                self._cleared[_uncounted(it)] = it.count

    def restate(self, report: Report, *, only_named: bool, unread: bool) -> Report:
        """More of the same may wait on a queue that is `unread`: only --allow answers for them."""
        findings, covered = [], (self._asked_for if only_named else self._taken) - self._left
        for it in report.findings:
            taken = _kind(it) in covered and it.severity is not Severity.WARNING
            if taken and it.count and (it.allowed or not unread):
                it = replace(it, parked=True, count=it.count - self._cleared[_uncounted(it)])
                if not it.count:
                    continue
            findings.append(it)
        return replace(report, findings=tuple(findings))


def identify(payload: bytes) -> tuple[str, list[str]]:
    """What `is_marked` knows a job by, and the classes by which a person would name it."""
    try:
        job = msgspec.json.decode(payload, type=_Names)
    except (ValueError, RecursionError):
        job = _Names()
    name = next((it.encode() for it in (job.uuid, job.id) if it and isinstance(it, str)), payload)
    classes = (job.shown, job.data.get("commandName") if isinstance(job.data, dict) else None)
    return hashlib.sha1(name).hexdigest()[:24], [it for it in classes if isinstance(it, str)]


def subject(finding: Finding) -> str:
    """What --allow and --park call it."""
    return finding.class_name or finding.rule


def _kind(finding: Finding) -> object:
    return finding.rule, finding.class_name, finding.property


def _uncounted(finding: Finding) -> Finding:
    return replace(finding, count=0, queues=())
