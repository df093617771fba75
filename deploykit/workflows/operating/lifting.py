"""Ending a safety hold by a person's word."""

import msgspec

from deploykit.agent import steps
from deploykit.agent.gate import BACKUP
from deploykit.workflows.hosts.holds import SafetyHold
from deploykit.workflows.hosts.outposts import Outpost
from deploykit.workflows.hosts.records import Actor


def lift_holds(post: Outpost, queue: str | None) -> list[SafetyHold]:
    """Those of the host, or those that were left for that queue alone."""
    lifted = [it for it in post.holds if not post.error and (not queue or it.queues == (queue,))]
    if lifted:
        host = post.site.host
        host.agent.send(*(hold.lift(host.layout) for hold in lifted)).result()
        if lifted == post.holds and not post.holder:
            _remove_gate(post)
    return lifted


def _remove_gate(post: Outpost) -> None:
    """Only under the lock, since a deploy that has just begun would rely on it."""
    agent, layout = post.site.host.agent, post.site.host.layout
    holder = msgspec.json.encode(Actor.now("resume")).decode()
    if agent.send(steps.lock(f"{layout.state}/lock", holder, 0)).result() == [None]:
        folder = layout.current
        agent.send(steps.unwrap(f"{folder}/artisan", backup=f"{folder}/{BACKUP}")).result()
