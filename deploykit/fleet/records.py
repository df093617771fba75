"""The record of each deploy on a host: a file of JSON lines, each adding to the ones before."""

import getpass
import os
import re
import secrets
import shlex
import socket
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Self

import msgspec

from deploykit.agent import steps
from deploykit.agent.steps import Step
from deploykit.app.questions.about_jobs import FailureMark
from deploykit.errors import DeploykitError
from deploykit.releases.paths import SitePaths
from deploykit.shell import Script

FORMAT = 1
_RECENT = 20
_CHOOSE_RECENT = r"""
NR <= most { print; next }
NR <= most + 1000 && found < most {
  file = "./" $0
  while ((getline line < file) > 0)
    if (line ~ /"(failure_mark|migrations)":/) { print; found++; break }
  close(file)
}
"""
_LONGEST_CAUSE = 500
_CI_LINKS = ("CI_JOB_URL", "BUILDKITE_BUILD_URL", "CIRCLE_BUILD_URL", "BUILD_URL")


class Actor(msgspec.Struct, frozen=True):
    """Who is doing what. The lock file holds one, and a record starts with one."""

    format: int
    id: str
    action: str
    who: str
    since: str

    @classmethod
    def now(cls, action: str) -> Self:
        now = datetime.now(UTC)
        name = f"{now:%Y%m%dT%H%M%S}-{secrets.token_hex(4)}"
        return cls(FORMAT, name, action, _who(), f"{now:%Y-%m-%dT%H:%M:%SZ}")


class CachePlace(msgspec.Struct, frozen=True):
    """Where a release's workers look for pauses and the restart signal."""

    store: str  # its driver and address
    prefix: str
    database: int = 0  # these two are of Redis
    redis_prefix: str = ""


class RunRecord(msgspec.Struct, frozen=True):
    """The lines of one record, merged. Fields that this version does not know are ignored."""

    id: str
    action: str
    began: float  # the time of its first line, by the host's clock
    at: float  # and of its last
    stepped: float = 0  # and of the last that says how far the run has come
    release: str = ""  # these two are empty if it failed before it had chosen any code
    commit: str = ""
    who: str = ""
    since: str = ""  # its start, by the deployer's clock
    previous: str | None = None  # the release that was live
    ref: str | None = None
    subject: str = ""  # of the commit
    ci: str | None = None  # the URL of the job that ran it
    undoes: str | None = None  # of an automatic rollback: the deploy's id
    alone: bool = False  # this host has lost the deploying machine
    outcome: str | None = None
    cause: str | None = None  # of a failure
    held: float | None = None  # seconds
    connection: str | None = None  # the queue connection that holds its commit record
    state: str | None = None  # set once the build is done and the window has opened
    stamp: int | None = None  # on the jobs that its hosts park, if left alone, for lack of renames
    verdict: str | None = None
    finishing: list[int] = []  # the workers that were left to end their last job
    workers: list[tuple[str | None, str | None, int]] = []  # expected: connection, queues, count
    cache: CachePlace | None = None  # the new release's; version 0.3.0 did not record it
    renames: list[dict[str, str]] = []  # as they were applied, one set after another
    failure_mark: FailureMark | None = None  # only with renames
    migrations: list[str] = []  # that were pending
    migrating: bool = False  # this host began them,
    migrated: bool = False  # and they all succeeded
    applied: list[str] = []  # these three are their `Judgement`
    partial: str | None = None
    harms: list[str] | None = None
    result: str | None = None  # `success` or `failure`, as found by a host that was left alone


def note(paths: SitePaths, actor: Actor, **facts: Any) -> Step:
    """Adds a line. A full disk must not get in the way of the step that is being noted."""
    return steps.attempt(steps.append(f"{paths.state}/records/{actor.id}.jsonl", facts))


def note_once(paths: SitePaths, actor: Actor, name: str, /, **facts: Any) -> Step:
    """Adds a line unless the deployer, or the agent on its own, has added that line already."""
    return steps.once(f"{actor.id} note {name}", note(paths, actor, **facts))


def ending_of(error: DeploykitError | None) -> dict[str, str]:
    """As a record has it. The outcome is `success`, `blocked`, `needs-a-person` or the like."""
    if error is None:
        return {"outcome": "success"}
    outcome = re.sub(r"\B(?=[A-Z])", "-", type(error).__name__).lower()
    return {"outcome": outcome, "cause": error.cause[:_LONGEST_CAUSE]}


def read_recent(paths: SitePaths) -> Script:
    """Also the last that renamed or migrated, which a rollback needs however many came after."""
    return _read(paths, f"ls -t | awk -v most={_RECENT} {shlex.quote(_CHOOSE_RECENT)}")


def read_last(paths: SitePaths, number: int, *, containing: str = "") -> Script:
    """Of those that have this text in their id."""
    return _read(paths, f"ls -t | grep -F -e {shlex.quote(containing)} | head -n {number}")


def _read(paths: SitePaths, listing: str) -> Script:
    folder = shlex.quote(f"{paths.state}/records")
    return Script(f"cd {folder} 2>/dev/null || exit 0\n{listing} | xargs -r tail -n +1 --")


def parse_records(output: str) -> list[RunRecord]:
    """Newest first. A line that a crash or a full disk cut short is passed over."""
    records = []
    for text in output.split("\n==> "):  # how `tail` starts each file
        merged: dict[str, Any] = {}
        for line in text.split("\n"):
            with suppress(msgspec.DecodeError):
                merged |= (facts := msgspec.json.decode(line, type=dict[str, Any]))
                if "alone" not in facts:
                    merged["stepped"] = merged.get("at")
                merged.setdefault("began", merged.get("at"))
        with suppress(msgspec.ValidationError):
            records.append(msgspec.convert(merged, RunRecord))
    return sorted(records, key=lambda record: record.began, reverse=True)


def ci_link() -> str | None:
    known = os.environ
    if run := known.get("GITHUB_RUN_ID"):
        server, repository = known.get("GITHUB_SERVER_URL"), known.get("GITHUB_REPOSITORY")
        return f"{server}/{repository}/actions/runs/{run}" if server and repository else None
    return next(filter(None, map(known.get, _CI_LINKS)), None)


def _who() -> str:
    name = os.environ.get("GITHUB_ACTOR") or os.environ.get("GITLAB_USER_LOGIN")
    with suppress(KeyError, OSError):  # a container's user may have no name
        name = name or getpass.getuser()
    return f"{name or 'unknown'}@{socket.gethostname()}"
