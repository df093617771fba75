"""Ending a safety hold by a person's word."""

import msgspec

from deploykit.agent import steps
from deploykit.agent.gate import BACKUP
from deploykit.fleet.holds import SafetyHold
from deploykit.fleet.records import Actor
from deploykit.workflows.observers import HostObserver


def lift_holds(post: HostObserver, queue: str | None) -> list[SafetyHold]:
    """Those of the host, or those that were left for that queue alone."""
    lifted = [it for it in post.holds if not post.error and (not queue or it.queues == (queue,))]
    if lifted:
        host = post.site.host
        host.agent.send(*(hold.lift(host.paths) for hold in lifted)).result()
        if lifted == post.holds and not post.holder:
            _remove_gate(post)
    return lifted


def _remove_gate(post: HostObserver) -> None:
    """Only under the lock, since a deploy that has just begun would rely on it."""
    agent, paths = post.site.host.agent, post.site.host.paths
    holder = msgspec.json.encode(Actor.now("resume")).decode()
    if agent.send(steps.lock(f"{paths.state}/lock", holder, 0)).result() == [None]:
        folder = paths.current
        agent.send(steps.unwrap(f"{folder}/artisan", backup=f"{folder}/{BACKUP}")).result()
