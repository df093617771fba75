"""Settings that the probe could not read. They matter only where the app uses them."""

from collections.abc import Iterable

from deploykit.errors import Refused
from deploykit.facts import Settings

_READ_NO_SETTINGS = frozenset({"sync", "null", "deferred", "background"})
_NAME_A_PLACE = frozenset({"redis", "database", "failover", "unknown"})


def odd_setting(settings: Settings, connections: Iterable[str], *, of_place: bool = False) -> str:
    """The first one of the cache, the default connection or those given; empty if there is none.

    `of_place` leaves out those that do not hide where the jobs are. A live release may have
    these, or the release that corrects them could never be deployed.
    """
    names = [settings.default_connection, *connections]
    for name in names:
        if (it := settings.connections.get(name)) and it.driver not in _READ_NO_SETTINGS:
            names += [member for member in it.members if member not in names]
            lost = it.driver in _NAME_A_PLACE and not (it.redis or it.table or it.members)
            if it.odd and (lost or not of_place):
                return settings.odd or it.odd
    return settings.odd


def refusal(odd: str, where: str) -> Refused:
    return Refused(
        f"In {where}, the setting {odd}.",
        fix=f"Correct it in config/{odd.partition('.')[0]}.php, or in .env if it comes from there.",
    )
