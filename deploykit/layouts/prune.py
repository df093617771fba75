"""Removing the releases that are no longer needed."""

from deploykit.agent import client, steps
from deploykit.agent.client import Reply, processes
from deploykit.events import Notice
from deploykit.fleet.hosts import Fleet, Host
from deploykit.releases.pruning import in_use, inspect, parse_usage, remove, surplus
from deploykit.releases.replies import said
from deploykit.releases.survey import parse_survey


class Pruning:
    """Use it under the lock: it takes any build for abandoned."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._looks: dict[Host, tuple[Reply, Reply]] = {}

    def look(self) -> None:
        """Asks what is in use. After the switch, nothing new starts on an old release."""
        self._looks = self._looks or {
            host: (
                host.agent.send(steps.every_process()),
                host.agent.send(steps.run(inspect(host.paths))),
            )
            for host in self._fleet.hosts
        }

    def run(self) -> int:
        """Returns how many releases went."""
        self.look()
        removed = self._fleet.each(lambda host: _prune_host(self._fleet, host, *self._looks[host]))
        return len({name for names in removed for name in names})


def _prune_host(fleet: Fleet, host: Host, rows: Reply, inspected: Reply) -> list[str]:
    def notice(text: str) -> None:
        fleet.emit(Notice(f"On {host.name}: {text}"))

    paths, ran = host.paths, client.ran(inspected)
    found = parse_survey(ran.output) if ran.status == 0 else None
    usage = parse_usage(ran.output, processes(rows), found.current) if found else None
    if found is None or usage is None:
        notice("nothing was pruned, because its processes could not be listed.")
        return []

    extra, busy = surplus(found, fleet.playbook.keep), in_use(found, usage)
    if spared := [name for name in extra if name in busy]:
        notice(f"a process may still use release {', '.join(spared)}, so a later deploy prunes it.")
    releases = {paths.release(name): name for name in extra if name not in busy}
    scratch = [f"{paths.scratch}/{name}" for name in usage.old_scratch if name not in usage.used]

    output = host.agent.run(remove(paths, [*releases, *scratch])).output
    for (text,) in said(output, "notice"):
        notice(text)
    return [releases[folder] for (folder,) in said(output, "removed") if folder in releases]
