"""Status, pause and resume, worded for people."""

from collections import Counter
from collections.abc import Iterator, Sequence
from shlex import quote
from typing import TYPE_CHECKING

from rich.cells import cell_len
from rich.text import Text

from deploykit.cli.layout import Width, hanging, inert, release_name
from deploykit.cli.views.history import how, what, when
from deploykit.spelling import count, span, workers_in_sight

if TYPE_CHECKING:
    from deploykit.fleet.holds import SafetyHold
    from deploykit.fleet.pauses import Pause
    from deploykit.workflows.operating.overview import QueueState
    from deploykit.workflows.operating.pausing import Switched
    from deploykit.workflows.operating.status import HostStatus, Status

COLUMNS = ("pending", "delayed", "reserved", "oldest", "workers")
LONGEST_NAME = 26  # a longer one gets a line of its own, so that the numbers stay in view


def status(now: "Status", width: Width) -> Iterator[Text]:
    yield Text.assemble(("Hosts", "bold"), (f" at {moment(now.at)}", "dim"))
    for host in now.hosts:
        yield from _host(host, max(cell_len(it.host) for it in now.hosts), width)
    if now.queues:
        yield Text()
        yield from _queues(now.queues)
    yield Text()
    pauses = [paused(it) for it in now.pauses]
    pauses += [f"{name}, in Horizon" for it in now.hosts for name in it.paused_in_horizon]
    yield from _section("Held", _holds(now.holds), width, "red")
    yield from _section("Paused", pauses, width, "yellow")
    parked = [f"{it.count:,} x {it.class_name} from {it.queue}" for it in now.parked]
    way_out = ["`deploykit retry --parked` puts back those that can run."] * bool(parked)
    yield from _section("Parked", parked + way_out, width, "yellow")
    yield from _section("Failed", _failures(now), width)
    yield from _section("Lock", _lock(now), width)
    frozen = [f"{now.freeze}", "`deploykit unlock` lets deploys go on."] if now.freeze else []
    yield from _section("Frozen", frozen, width, "yellow")
    deploys = [f"{when(it)}  {what(it)}: {how(it, now.lock)}, by {it.who}" for it in now.deploys]
    yield from _section("Deploys", deploys or ["none on record"], width)
    yield from _section("Problem", now.problems, width, "red")


def switched(done: "Switched", width: Width) -> Iterator[Text]:
    queues = done.queue or "all queues"
    own = [it for it in done.pauses if it.queue == done.queue and done.action == "pause"]
    others = [paused(it) for it in done.pauses if it not in own]
    if done.action == "pause":
        left = own[0].seconds_left
        flag = f" --queue {quote(done.queue)}" if done.queue else ""
        head = "Paused:"
        text = f"{queues}, " + (
            f"for {span(left)}." if left else f"until `deploykit resume{flag}`."
        )
        idle = "None of its jobs is running." if done.queue else "No job is running."
        if done.reserved:
            idle = (
                f"The workers in sight are idle, but {count(done.reserved, 'job')} stayed reserved."
            )
        text += f" {idle}" if done.drained else " Running jobs go on to their end."
    elif done.changed:
        hosts = ", ".join(dict.fromkeys(it.host for it in done.lifted))
        head, text = (
            "Resumed:",
            f"{queues}." + f" The safety hold on {hosts} has ended." * bool(hosts),
        )
    else:
        head, text = (
            "Nothing to resume:",
            f"no operator has paused {done.queue or 'all queues at once'}.",
        )
    style = "bold green" if done.changed else "bold yellow"
    yield from hanging(Text.assemble((head, style), " "), text, width, lines=False)
    yield from _section("Held", _holds(done.holds), width, "red")
    if others:
        yield Text("Also paused:" if done.action == "pause" else "Still paused:", "bold yellow")
    for other in others:
        yield from hanging(Text("  "), other, width, lines=False)
    if done.action == "resume" and (left_over := [it for it in done.pauses if it.by != "deploy"]):
        flag = f" --queue {quote(left_over[0].queue)}" if left_over[0].queue else ""
        hint = f"Each has its own switch, as in `deploykit resume{flag}`."
        yield from hanging(Text(), hint, width, lines=False)


def paused(pause: "Pause") -> str:
    by = {"artisan": "artisan or the app", "deploy": "a running deploy"}.get(pause.by, pause.who)
    since = f" since {moment(pause.since)}" if pause.since else ""
    left = f", for another {span(pause.seconds_left)}" if pause.seconds_left else ""
    return f"{pause.queue or 'all queues'}, by {by}{since}{left}"


def moment(iso: str) -> str:
    return iso.replace("T", " ").replace("Z", " UTC")


def _lock(now: "Status") -> list[str]:
    if not (lock := now.lock):
        return ["free"]
    lines = [
        f"{lock.action} by {lock.who}" + (f" since {moment(lock.since)}" if lock.since else "")
    ]
    if it := now.running:
        alone = "; the machine that started it is gone, and the hosts finish alone" * it.alone
        lines.append(f"{it.doing} for {span(it.seconds)} on {it.host}{alone}")
    return lines


def _holds(holds: Sequence["SafetyHold"]) -> list[str]:
    lines = [f"Safety hold on {it.host}, of {it.covers}: {it.cause}" for it in holds]
    ways = [line for fix in dict.fromkeys(it.fix for it in holds) for line in fix.split("\n")]
    return lines and [*lines, *ways, "`deploykit resume` alone lets them go as they are."]


def _section(name: str, lines: Sequence[str], width: Width, colour: str = "") -> Iterator[Text]:
    head = Text.assemble((name.ljust(8), f"bold {colour}"), " ")
    for line in lines:
        yield from hanging(head, line, width, lines=False)
        head = Text(" " * head.cell_len)


def _host(host: "HostStatus", room: int, width: Width) -> Iterator[Text]:
    head = Text(f"  {inert(host.host).ljust(min(room, LONGEST_NAME))}  ")
    if host.reachable:
        ago = host.switched_seconds_ago
        text = release_name(host.release, host.commit) + (
            "" if ago is None else f" for {span(ago)}"
        )
        odd = Counter(
            "held" if it.held else f"on release {it.release}"
            for it in host.workers
            if it.held or it.release not in (None, host.release)
        )
        text += f", {workers_in_sight(len(host.workers))}"
        text += "".join(f", {number} {how}" for how, number in odd.items())
        yield from hanging(head, text, width, lines=False)
        head = Text(" " * head.cell_len)
    if host.in_maintenance:
        text = "In maintenance mode until `php artisan up`. Workers without --force take no job."
        yield from hanging(head, text, width, style="yellow", lines=False)
    if host.problem:
        yield from hanging(head, host.problem, width, style="red", lines=False)


def _queues(queues: Sequence["QueueState"]) -> Iterator[Text]:
    names = [inert(it.queue) for it in queues]
    room = max([len("Queues"), *(n for n in map(cell_len, names) if n <= LONGEST_NAME)])
    yield Text.assemble(("Queues".ljust(room + 2), "bold"), (_cells(COLUMNS), "dim"))
    for name, it in zip(names, queues, strict=True):
        oldest = "-" if it.oldest_seconds is None else span(it.oldest_seconds)
        cells = _cells(
            [*(f"{n:,}" for n in (it.pending, it.delayed, it.reserved)), oldest, it.workers]
        )
        if cell_len(name) > room:
            yield from hanging(Text("  "), name, None)
            name = ""
        [row] = hanging(Text("  "), name + " " * (room - cell_len(name)) + cells, None)
        yield row.append(" paused", "yellow") if it.paused else row


def _cells(values: Sequence[object]) -> str:
    return "".join(f" {value:>8}" for value in values)


def _failures(now: "Status") -> list[str]:
    if (failed := now.failed_since_switch) is None:
        return ["not known"]
    latest = [f"{it.class_name} on {it.queue}, {span(it.seconds_ago)} ago" for it in failed.latest]
    return [f"{count(failed.count, 'job')} since the last switch", *latest]
