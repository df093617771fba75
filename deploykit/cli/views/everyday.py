"""Run, logs, env and lock, worded for people."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.text import Text

from deploykit.cli.layout import COLOUR_CODE, Width, duration, hanging, inert
from deploykit.spelling import count

if TYPE_CHECKING:
    from deploykit.workflows.everyday.env import EnvChange
    from deploykit.workflows.everyday.env_files import EnvName, EnvNames
    from deploykit.workflows.everyday.freezing import Frozen
    from deploykit.workflows.everyday.logs import Logs
    from deploykit.workflows.everyday.running import CommandRun


def ran(run: "CommandRun", width: Width) -> Iterator[Text]:
    """One host's output and status speak for themselves."""
    for it in run.hosts if len(run.hosts) > 1 else ():
        if it.exit_status:
            yield from _said("Failed:", f"exit status {it.exit_status} on {it.host}.", width, "red")


def logs(found: "Logs", _width: Width) -> Iterator[Text]:
    for log in found.hosts:
        head = (f"{inert(log.host)} | ", "dim")
        for line in log.lines:
            yield Text.assemble(head, inert(COLOUR_CODE.sub("", line).expandtabs()))


def env(result: "EnvNames | EnvChange", width: Width) -> Iterator[Text]:
    from deploykit.workflows.everyday.env_files import EnvNames

    return _names(result, width) if isinstance(result, EnvNames) else _change(result, width)


def frozen(done: "Frozen", width: Width) -> Iterator[Text]:
    if done.freeze:
        text = f"no deploy starts until `deploykit unlock`. Reason: {done.freeze.reason}"
        yield from _said("Frozen:", text, width)
        if done.lifted:
            yield from hanging(Text(), f"This replaces the freeze {done.lifted}", width)
    elif done.lifted:
        yield from _said("Unlocked:", f"deploys were frozen {done.lifted}", width)
    else:
        text = "deploys were not frozen. A running deploy's own lock frees itself."
        yield from _said("Nothing to unlock:", text, width, "yellow")


def _names(found: "EnvNames", width: Width) -> Iterator[Text]:
    room = min(40, max((len(it.name) for it in found.names), default=0))
    for it in found.names:
        head, remark = Text(f"{inert(it.name).ljust(room)}  "), _remark(it, found.hosts)
        yield from hanging(head, remark, width, style="yellow" if it.differs else "dim")
    differing = sum(it.differs for it in found.names)
    text = f"{count(len(found.names), 'name')} on {', '.join(found.hosts)}."
    if len(found.hosts) > 1:
        text += f" Different between hosts: {differing or 'none'}."
    yield from hanging(Text(), text, width, style="bold")
    for problem in found.problems:
        yield from _said("Problem:", problem, width, "red")


def _remark(name: "EnvName", hosts: tuple[str, ...]) -> str:
    remarks = []
    if len(name.groups) > 1:
        remarks.append("differs: " + " / ".join(map(", ".join, name.groups)))
    if name.missing:
        remarks.append(f"missing on {', '.join(name.missing)}")
    if name.empty:
        remarks.append("empty" if name.empty == hosts else f"empty on {', '.join(name.empty)}")
    return "; ".join(remarks)


def _change(done: "EnvChange", width: Width) -> Iterator[Text]:
    if not done.changed:
        text = ".env is like that already. After a change by hand, run `deploykit restart`."
        yield from _said("Nothing to change:", text, width, "yellow")
        return
    if done.dry_run:
        yield from _said("Dry run:", "nothing live was changed. A real run would change:", width)
    elif done.restart:
        held = f" The queues were held for {duration(it)}." if (it := done.restart.held) else ""
        yield from _said("Changed:", f"the new .env is live.{held}", width)
    else:
        yield from _said(
            "Changed:", "no release is live yet, so the first deploy checks it.", width
        )
    for host in done.changed:
        head = Text(f"  {inert(host.host)}  ")
        yield from hanging(head, ", ".join(host.names) or "only comments or layout", width)
        if host.backup:
            yield from hanging(Text(" " * head.cell_len), f"old file: {host.backup}", width)
    for where in done.restart.unseen if done.restart else ():
        yield from _said("Not verified:", f"workers out of sight: {where}", width, "yellow")


def _said(head: str, text: str, width: Width, colour: str = "green") -> Iterator[Text]:
    return hanging(Text.assemble((head, f"bold {colour}"), " "), text, width, lines=False)
