"""The variables that a process manager gives its workers. Their values stay on the host."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from deploykit.app.client import ProbeError
from deploykit.app.question import Answer
from deploykit.app.questions import about_release
from deploykit.app.questions.about_release import KeptEnvironment
from deploykit.errors import Refused
from deploykit.fleet.site import Site
from deploykit.workers.table import Artisan

# What every process has. One that is missing here only costs a boot.
_AMBIENT = (
    r"_|PATH|HOME|USER|LOGNAME|SHELL|SHLVL|(OLD)?PWD|TERM|MAIL|HOSTNAME|LANG(UAGE)?|LS_COLORS"
    r"|(LC|XDG|SSH|SUDO|DBUS|SUPERVISOR|SYSTEMD|MEMORY_PRESSURE)_\w+|INVOCATION_ID|JOURNAL_STREAM"
)


@dataclass(frozen=True)
class Crew:
    """Workers with the same variables."""

    workers: Sequence[Artisan]
    env: dict[str, str]  # with which a probe boots as they do; empty if they have none of their own


class CrewsAsked(NamedTuple):
    workers: list[dict[str, Any]]
    answer: Answer[list[KeptEnvironment]] | None


def ask_about_crews(site: Site, earlier: CrewsAsked | None = None) -> CrewsAsked:
    """An `earlier` question stands, unless the workers have changed since."""
    workers = _to_ask_about(site) if site.works else []
    if earlier and earlier.workers == workers:
        return earlier
    asked = about_release.keep_environments(workers, _AMBIENT)
    return CrewsAsked(workers, site.store.ask(asked) if workers else None)


def crews(site: Site, earlier: CrewsAsked | None = None) -> list[Crew]:
    answer = ask_about_crews(site, earlier).answer
    try:
        kept = answer.result() if answer else []
    except ProbeError:  # its text may quote one of the values
        raise Refused(
            f"The variables of the workers on {site.name} could not be looked at.",
            fix="Check that PHP may write its temporary folder on that host.",
        ) from None
    # Another user's worker may be that of several programs with one command, and is in each crew.
    groups: dict[tuple[str, str], list[Artisan]] = {}
    for worker in (*site.processes.masters, *site.workers):
        starter = master_of(site, worker) or worker
        for file in [it.file for it in kept if starter.pid in it.pids] or [""]:
            groups.setdefault((file, starter.options.get("env", "")), []).append(worker)
    return [Crew(workers, _probe_env(*key)) for key, workers in groups.items()]


def master_of(site: Site, worker: Artisan) -> Artisan | None:
    """The one that has started it, and so decides what replaces it."""
    masters = [it for it in site.processes.masters if it.manager is worker.manager]
    return masters[0] if masters and worker not in masters else None


def _probe_env(file: str, environment: str) -> dict[str, str]:
    given = {"DEPLOYKIT_ENVIRONMENT": file, "APP_ENV": environment}
    return {name: value for name, value in given.items() if value}


def _to_ask_about(site: Site) -> list[dict[str, Any]]:
    """What the scheduler starts has inherited .env, and will inherit the next one."""
    return [
        {"pid": it.pid, "launches": [_source(each.name, each.unit) for each in it.launches]}
        for it in site.processes.launched
        if not it.scheduled and _may_have_its_own(it)
    ]


def _may_have_its_own(worker: Artisan) -> bool:
    if not worker.ours_to_signal:
        return bool(worker.launches)
    return not all(re.fullmatch(_AMBIENT, name) for name in worker.process.variables)


def _source(name: str, unit: str | None) -> dict[str, str]:
    return {"unit": unit} if unit else {"program": name.rpartition(" ")[2]}
