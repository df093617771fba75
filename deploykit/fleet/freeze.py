"""A freeze: a person's word that nobody is to deploy. It is a file on each host, with no end."""

from collections.abc import Iterable
from concurrent.futures import Future

import msgspec

from deploykit.agent import steps
from deploykit.errors import Locked
from deploykit.events import Notice
from deploykit.fleet.hosts import Fleet
from deploykit.fleet.records import FORMAT
from deploykit.releases.paths import SitePaths
from deploykit.transport import in_thread

UNLOCK = "When deploys may go on, run `deploykit unlock`. Rollback and recover work meanwhile."


class Freeze(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    who: str
    since: str  # in UTC, as ISO 8601
    reason: str

    def __str__(self) -> str:
        when = self.since.replace("T", " ").replace("Z", " UTC")
        return f"by {self.who}{when and f' since {when}'}: {self.reason}"


def freeze_file(paths: SitePaths) -> str:
    return f"{paths.state}/freeze/deploys.json"


def read_freeze(paths: SitePaths) -> steps.Step:
    return steps.read_all(f"{paths.state}/freeze")


def parse_freeze(files: Iterable[tuple[str, str]]) -> Freeze | None:
    """Takes the result of `read_freeze`. A file that cannot be read still counts."""
    for text in (text for name, text in files if name == "deploys.json"):
        try:
            return msgspec.json.decode(text, type=Freeze)
        except msgspec.DecodeError:
            return Freeze(who="someone", since="", reason="its file cannot be read")
    return None


def look_for_freeze(fleet: Fleet) -> Future[Freeze | None]:
    """Does not wait, so that it shares a round trip with the lock. One host's freeze is enough."""
    replies = [host.agent.send(read_freeze(host.paths)) for host in fleet.hosts]
    found = (parse_freeze(reply.result()[0]) for reply in replies)
    return in_thread(lambda: next(filter(None, found), None))


def require_no_freeze(fleet: Fleet, freeze: Freeze | None, *, dry_run: bool = False) -> None:
    if freeze and dry_run:
        fleet.emit(Notice(f"A real deploy would stop here. Deploys are frozen {freeze}"))
    elif freeze:
        raise Locked(f"Deploys are frozen {freeze}", fix=UNLOCK)
