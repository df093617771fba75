"""Removing the releases that are no longer needed."""

from deploykit.agent import steps
from deploykit.agent.client import processes
from deploykit.events import Notice
from deploykit.releases.pruning import in_use, inspect, parse_usage, remove, surplus
from deploykit.releases.replies import said
from deploykit.releases.survey import parse_survey
from deploykit.workflows.hosts.fleet import Fleet, Host


def prune(fleet: Fleet) -> int:
    """Returns how many releases went. Call it under the lock: it takes any build for abandoned."""
    removed = fleet.each(lambda host: _prune_host(fleet, host))
    return len({name for names in removed for name in names})


def _prune_host(fleet: Fleet, host: Host) -> list[str]:
    def notice(text: str) -> None:
        fleet.emit(Notice(f"On {host.name}: {text}"))

    layout = host.layout
    rows = host.agent.send(steps.every_process())
    ran = host.agent.run(inspect(layout))
    found = parse_survey(ran.output) if ran.status == 0 else None
    usage = parse_usage(ran.output, processes(rows), found.current) if found else None
    if found is None or usage is None:
        notice("nothing was pruned, because its processes could not be listed.")
        return []

    extra, busy = surplus(found, fleet.playbook.keep), in_use(found, usage)
    if spared := [name for name in extra if name in busy]:
        notice(f"a process may still use release {', '.join(spared)}, so a later deploy prunes it.")
    releases = {layout.release(name): name for name in extra if name not in busy}
    scratch = [f"{layout.scratch}/{name}" for name in usage.old_scratch if name not in usage.used]

    output = host.agent.run(remove(layout, [*releases, *scratch])).output
    for (text,) in said(output, "notice"):
        notice(text)
    return [releases[folder] for (folder,) in said(output, "removed") if folder in releases]
