"""What Horizon's records say about its processes on one host."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from deploykit.workers.table import HORIZON, Kind


class HorizonRecord(Struct, frozen=True):
    name: str
    pid: int
    paused: bool
    role: str  # the supervisor's name in the config; empty for a master
    plan: tuple[str, ...] = ()  # the roles that a master is to fill


class Replaced(Struct, frozen=True):
    stuck: list[int]  # old processes that did not end
    unpaused: list[str]  # roles whose pause could not be set again


def owed(records: Sequence[HorizonRecord], masters: int) -> Counter[Kind]:
    """Worker counts vary, so each supervisor owes one worker, unless it is paused."""
    known = [record for record in records if not record.role]
    paused = {record.name for record in records if record.paused}
    kinds: Counter[Kind] = Counter(
        (HORIZON, role)
        for master in known
        for role in master.plan
        if not paused & {master.name, f"{master.name}:{role}"}
    )
    return kinds + Counter({(HORIZON, "records"): masters - len(known)})
