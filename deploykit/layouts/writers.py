"""Who runs the app on a host, and so must write its files: the web server and the workers."""

import re

from deploykit.agent import steps
from deploykit.agent.client import processes, ran
from deploykit.errors import Refused
from deploykit.events import Notice
from deploykit.fleet.hosts import Fleet, Host
from deploykit.releases.permissions import find_web_users, worker_users
from deploykit.releases.processes import Table, read_table
from deploykit.workers.managers import READ_MANAGERS, parse_managers

_NAME_ONE = "Set `web_user` in the playbook."


class Writers:
    """Asks at once, so that the answers arrive while the code is being checked out."""

    def __init__(self, fleet: Fleet, host: Host) -> None:
        self._fleet, self._host = fleet, host
        self._is_new = host.survey.current is None
        self._running = host.agent.send(steps.every_process())
        self._managers = host.agent.send(steps.run(READ_MANAGERS)) if self._is_new else None

    def find(self, prepared: str) -> tuple[str, ...]:
        named, table = self._fleet.playbook.web_user, read_table(prepared, processes(self._running))
        web = (named,) if named else self._guess(table) if table else ()
        workers = worker_users(table.processes if table else ()) | self._configured()
        return tuple(dict.fromkeys([*web, *sorted(workers)]))

    def _guess(self, table: Table) -> tuple[str, ...]:
        users, on = find_web_users(table.processes, table.me), f"On {self._host.name}:"
        if users.undecided:
            cause = f"{on} any of {', '.join(users.undecided)} may serve this site"
            if self._is_new:
                raise Refused(f"{cause}, and it must be given access to storage.", fix=_NAME_ONE)
            self._fleet.emit(Notice(f"{cause}, so none was given access. {_NAME_ONE}"))
        elif not table.sees_all and not users.names:
            self._fleet.emit(Notice(f"{on} other users' processes are hidden. {_NAME_ONE}"))
        return users.names

    def _configured(self) -> set[str]:
        """Supervisor's workers cannot run before there is a release."""
        roots = map(re.escape, (self._host.paths.root, self._host.survey.root))
        ours = re.compile(rf"(?<![\w/.-])({'|'.join(roots)})/current\b")
        return {
            it.user
            for it in (parse_managers(ran(self._managers).output) if self._managers else ())
            if it.user and ours.search(" ".join([it.directory, *it.words]))
        }
