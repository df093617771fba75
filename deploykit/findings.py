"""What an audit concludes."""

from enum import StrEnum

from msgspec import Struct, field


class Severity(StrEnum):
    BREAKS = "breaks"
    CHANGES = "changes"
    UNKNOWN = "unknown"
    WARNING = "warning"


class Finding(Struct, frozen=True, kw_only=True):
    """One problem, however many jobs have it. It never holds a payload's values."""

    rule: str
    severity: Severity
    class_name: str | None = field(name="class")  # the class at fault, as the payload spells it
    property: str | None = None
    subject: str = ""  # tells apart one rule's findings on one class: a case, a method, a view
    array_key: str | None = None  # that the code reads, and that the jobs' arrays lack
    dropped_keys: tuple[str, ...] = ()  # no longer taken, whose values would suit a new key
    former_key: str | None = None  # the one of those that was put to the very same uses
    count: int = 0
    queues: tuple[str, ...] = ()  # as "connection:queue"
    problem: str
    fix: str
    file: str | None = None  # in the candidate, relative to its root
    line: int | None = None
    allowed: bool = False  # let through by --allow
    parked: bool = False  # its jobs are moved aside
    possible: bool = False  # of a job that can be queued, though none was seen

    def blocks(self) -> bool:
        return self.severity is not Severity.WARNING and not (self.allowed or self.parked)


class FailedJobs(Struct, frozen=True, kw_only=True):
    """Which rows of `failed_jobs` the candidate could retry. They never block a deploy."""

    jobs: int
    retryable: int
    findings: tuple[Finding, ...] = ()


class Report(Struct, frozen=True, kw_only=True):
    jobs: int = 0  # payloads read
    findings: tuple[Finding, ...] = ()
    failed: FailedJobs | None = None

    @property
    def blocked(self) -> bool:
        return any(finding.blocks() for finding in self.findings)


class Comparison(Report, frozen=True, kw_only=True):
    """The working tree against a commit. No queue was read, so `jobs` is 0."""

    since: str  # as it was given
    commit: str
    classes: int  # that the commit can queue
    not_checked: tuple[str, ...] = ()  # each in a sentence
