"""Lock and unlock. Neither boots the app or waits for a deploy, so both work in an incident."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from deploykit.agent import steps
from deploykit.agent.client import StepFailed
from deploykit.errors import HostLost, NeedsAPerson, Refused, UsageError
from deploykit.events import Emit, Notice
from deploykit.fleet.freeze import Freeze, freeze_file, parse_freeze, read_freeze
from deploykit.fleet.hosts import Fleet, Host, connected, hosts_without
from deploykit.fleet.records import Actor
from deploykit.playbook import Playbook
from deploykit.releases.replies import said
from deploykit.releases.state import hide_from_git
from deploykit.workflows.observers import glance

LONGEST_REASON = 500


class Frozen(Struct, frozen=True, kw_only=True):
    freeze: Freeze | None  # None after `unlock`
    lifted: Freeze | None  # the one that was there before
    hosts: tuple[str, ...]


def lock(playbook: Playbook, reason: str, *, skip_hosts: Sequence[str] = (), emit: Emit) -> Frozen:
    reason = " ".join(reason.encode(errors="replace").decode().split())
    if not 0 < len(reason) <= LONGEST_REASON:
        raise UsageError(
            f"A freeze needs a reason, of at most {LONGEST_REASON} characters.",
            fix="Say why, for whoever tries to deploy: --reason 'Black Friday, until Monday'.",
        )
    actor = Actor.now("lock")
    with connected(playbook, hosts_without(playbook, skip_hosts), emit) as fleet:
        freeze = Freeze(who=actor.who, since=actor.since, reason=fleet.mask(reason))
        looks = [host.agent.send(glance(host.paths)) for host in fleet.hosts]
        before = _change(
            fleet,
            "frozen",
            lambda host: steps.in_order(
                steps.put(freeze_file(host.paths), freeze), steps.run(hide_from_git(host.paths))
            ),
        )
        if any(any(said(look.result()[0]["output"], "holder")) for look in looks):
            emit(Notice("A run that holds the lock now is not stopped. See `deploykit status`."))
        return Frozen(freeze=freeze, lifted=before, hosts=tuple(it.name for it in fleet.hosts))


def unlock(playbook: Playbook, *, skip_hosts: Sequence[str] = (), emit: Emit) -> Frozen:
    with connected(playbook, hosts_without(playbook, skip_hosts), emit) as fleet:
        before = _change(fleet, "unfrozen", lambda host: steps.remove(freeze_file(host.paths)))
        for name in skip_hosts:
            emit(Notice(f"{name} is left out. When it is back, run `deploykit unlock` again."))
        return Frozen(freeze=None, lifted=before, hosts=tuple(it.name for it in fleet.hosts))


def _change(fleet: Fleet, word: str, change: Callable[[Host], steps.Step]) -> Freeze | None:
    """Gives the freeze that was there. A host that fails does not keep the others from it."""
    replies = {it.name: it.agent.send(read_freeze(it.paths), change(it)) for it in fleet.hosts}
    before: dict[str, Freeze | None] = {}
    faults = []
    for name, reply in replies.items():
        try:
            before[name] = parse_freeze(reply.result()[0])
        except (StepFailed, Refused) as error:
            why = error.cause if isinstance(error, HostLost) else error
            faults.append(f"{name} could not be {word}: {why}")
    if not faults:
        return next(filter(None, before.values()), None)
    fix = "Check that PHP runs there, that the disk has room and that the SSH user may write the "
    fix += "site's .deploykit folder. Then run it again."
    if not before:
        raise Refused("\n".join(faults), fix=fix)
    state = f"Now {word}: {', '.join(before)}. A freeze on any one host stops a deploy."
    raise NeedsAPerson("\n".join(faults), state=state, fix=fix)
