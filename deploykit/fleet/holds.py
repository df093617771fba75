"""Safety holds: files on a host that keep its workers in the gate, away from jobs they would harm.

Unlike the rest of a window they have no lease, so they outlast the deployer and a reboot.
"""

from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec

from deploykit.agent import steps
from deploykit.agent.gate import holds_folder
from deploykit.agent.steps import Step
from deploykit.fleet.records import FORMAT, Actor
from deploykit.releases.paths import SitePaths

Reason = Literal["switch", "jobs", "schema", "failing"]


class SafetyHold(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    id: str = ""  # of the run that left it
    reason: str = ""
    host: str = ""
    who: str = ""
    since: str = ""  # the start of that run, in UTC
    cause: str
    fix: str
    queues: tuple[str, ...] = ()  # with jobs at risk, as "connection:queue"; none for all
    spared: tuple[str, ...] = ()  # the values of --queue with which a worker goes on
    previous: str | None = None  # the release that queued the jobs at risk
    file: str = ""  # its name in the folder

    @property
    def covers(self) -> str:
        return f"the workers of {', '.join(self.queues)}" if self.spared else "every worker"

    def leave(self, paths: SitePaths) -> Step:
        return steps.put(f"{holds_folder(paths.state)}/{self.file}", self)

    def lift(self, paths: SitePaths) -> Step:
        return steps.remove(f"{holds_folder(paths.state)}/{self.file}")


def new_hold(actor: Actor, reason: Reason, host: str, cause: str, fix: str) -> SafetyHold:
    return SafetyHold(
        id=actor.id,
        reason=reason,
        host=host,
        who=actor.who,
        since=actor.since,
        cause=cause,
        fix=fix,
        file=f"{actor.id}-{reason}.json",
    )


def read_holds(paths: SitePaths) -> Step:
    return steps.read_all(holds_folder(paths.state))


def parse_holds(host: str, files: Iterable[tuple[str, str]]) -> list[SafetyHold]:
    """Takes the result of `read_holds`. The gate obeys a file that cannot be read, so it counts."""

    def parse(text: str) -> SafetyHold:
        try:
            return msgspec.json.decode(text, type=SafetyHold)
        except msgspec.DecodeError:
            return SafetyHold(
                cause="Its file cannot be read, so its cause is not known.",
                fix="Run `deploykit recover`.",
            )

    return [msgspec.structs.replace(parse(text), host=host, file=name) for name, text in files]


def describe_holds(holds: Sequence[SafetyHold]) -> str:
    """For the state of an error."""
    hosts: dict[str, dict[str, None]] = {}
    for hold in holds:
        hosts.setdefault(hold.covers, {})[hold.host] = None
    held = "; ".join(f"{covers} on {', '.join(names)}" for covers, names in hosts.items())
    return held and (
        f"A safety hold keeps {held} from taking jobs. It lasts until its cause is removed, or "
        "until `deploykit resume`."
    )
