"""The variables that a process manager gives its workers. Their values stay on the host."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from deploykit.app.client import ProbeError
from deploykit.errors import Refused
from deploykit.fleet.site import Site
from deploykit.workers.table import Artisan

# What every process has. One that is missing here only costs a boot.
_AMBIENT = (
    r"_|PATH|HOME|USER|LOGNAME|SHELL|SHLVL|(OLD)?PWD|TERM|MAIL|HOSTNAME|LANG(UAGE)?|LS_COLORS"
    r"|(LC|XDG|SSH|SUDO|DBUS|SUPERVISOR|SYSTEMD|MEMORY_PRESSURE)_\w+|INVOCATION_ID|JOURNAL_STREAM"
)


class _Kept(Struct):
    file: str
    pids: list[int]


@dataclass(frozen=True)
class Crew:
    """Workers with the same variables."""

    workers: Sequence[Artisan]
    env: dict[str, str]  # with which a probe boots as they do; empty if they have none of their own


def foresee_crews(site: Site) -> None:
    if site.works and (asked := _to_ask_about(site)):
        site.store.foresee("keep_environments", workers=asked, ignored=_AMBIENT)


def crews(site: Site) -> list[Crew]:
    kept: list[_Kept] = []
    if site.works and (asked := _to_ask_about(site)):
        try:
            kept = site.store.ask("keep_environments", list[_Kept], workers=asked, ignored=_AMBIENT)
        except ProbeError:  # its text may quote one of the values
            raise Refused(
                f"The variables of the workers on {site.name} could not be looked at.",
                fix="Check that PHP may write its temporary folder on that host.",
            ) from None
    # Another user's worker may be that of several programs with one command, and is in each crew.
    groups: dict[tuple[str, str], list[Artisan]] = {}
    for worker in (*site.masters, *site.workers):
        starter = site.masters[0] if is_horizons(site, worker) else worker
        for file in [it.file for it in kept if starter.pid in it.pids] or [""]:
            groups.setdefault((file, starter.options.get("env", "")), []).append(worker)
    return [Crew(workers, _probe_env(*key)) for key, workers in groups.items()]


def is_horizons(site: Site, worker: Artisan) -> bool:
    """Whether a master has started it, and so decides what replaces it."""
    return bool(site.masters) and worker.of_horizon and worker not in site.masters


def _probe_env(file: str, environment: str) -> dict[str, str]:
    given = {"DEPLOYKIT_ENVIRONMENT": file, "APP_ENV": environment}
    return {name: value for name, value in given.items() if value}


def _to_ask_about(site: Site) -> list[dict[str, Any]]:
    """What the scheduler starts has inherited .env, and will inherit the next one."""
    return [
        {"pid": it.pid, "launches": [_source(each.name, each.unit) for each in it.launches]}
        for it in site.managed
        if not it.scheduled and _may_have_its_own(it)
    ]


def _may_have_its_own(worker: Artisan) -> bool:
    if not worker.ours_to_signal:
        return bool(worker.launches)
    return not all(re.fullmatch(_AMBIENT, name) for name in worker.process.variables)


def _source(name: str, unit: str | None) -> dict[str, str]:
    return {"unit": unit} if unit else {"program": name.rpartition(" ")[2]}
