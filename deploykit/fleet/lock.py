"""One deploy at a time: a lock on every host, which ends with the agent that holds it."""

import msgspec

from deploykit.agent import steps
from deploykit.agent.client import StepFailed
from deploykit.errors import Locked, Refused
from deploykit.events import step
from deploykit.fleet.hosts import Fleet, Host
from deploykit.fleet.records import Actor
from deploykit.releases.deployer import LOCK_MARK, lock_file

LOSER_LEAVES_SECONDS = 5


def lock(fleet: Fleet, actor: Actor, *, deployer_too: bool = True) -> None:
    """Also surveys the hosts. Of two deploys at once, the one with the first host wins."""
    with step(fleet.emit, "lock") as locking:
        holders = dict(zip(fleet.hosts, fleet.each(lambda h: _try(h, actor, 0)), strict=True))
        taken = sorted((h for h in holders if holders[h] is not None), key=lambda h: h.name)
        if taken and taken[0].name != min(host.name for host in fleet.hosts):
            waited = fleet.each(lambda host: _try(host, actor, LOSER_LEAVES_SECONDS), taken)
            holders = dict(zip(taken, waited, strict=True))
        for host in taken:
            if (holder := holders[host]) is not None:
                raise _locked(host, holder, fleet.playbook.queue.lease)
        shared = [host for host in fleet.hosts if deployer_too and host.survey.deployer]
        fleet.each(lambda host: _lock_out_deployer(host, actor), shared)
        locking.detail = ", ".join(host.name for host in fleet.hosts)


def _try(host: Host, actor: Actor, seconds: float) -> str | None:
    holder = msgspec.json.encode(actor).decode()
    try:
        return _take(host, steps.lock(f"{host.paths.state}/lock", holder, seconds))
    except Refused:
        host.look()  # only a survey shows where a read-only site has room for it
        if not host.paths.spare:
            raise
    return _take(host, steps.lock(f"{host.paths.state}/lock", holder, seconds))


def _lock_out_deployer(host: Host, actor: Actor) -> None:
    file = lock_file(host.paths)
    holder = _take(
        host, steps.hold_file(file, f"{actor.who} {LOCK_MARK} {actor.id}", mark=LOCK_MARK)
    )
    if holder is not None:
        raise Locked(
            f"Deployer's lock on {host.name} is held by {holder.strip() or 'an unnamed user'}.",
            fix=f"Wait for that deploy to end. If it has died, run `dep deploy:unlock` or "
            f"remove {file}.",
        )


def _take(host: Host, attempt: steps.Step) -> str | None:
    """The holder, unless that is us. What the host holds is known only under the lock."""
    try:
        [other] = host.look(attempt)
    except StepFailed as error:
        raise Refused(
            f"The lock could not be taken on {host.name}: {error}.",
            fix=f"Check that the disk has room and that the SSH user may write {host.paths.root}.",
        ) from error
    return None if other is None else str(other)


def _locked(host: Host, holder: str, lease: float) -> Locked:
    fix = (
        "Wait for it to end; `deploykit status` shows what it is doing. If it was killed, the lock "
        f"frees itself in about {lease:g} s, or once its migrations have ended."
    )
    try:
        other = msgspec.json.decode(holder, type=Actor)
        who = (
            f"A {other.action} by {other.who} has held the lock on {host.name} since {other.since}."
        )
        if other.action == "guard":
            fix += " After `guard --begin`, it lasts until `deploykit guard --end` or its --for."
    except msgspec.DecodeError:
        who = f"Another deploy holds the lock on {host.name}."
    return Locked(who, fix=fix)
