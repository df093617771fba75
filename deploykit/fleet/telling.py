"""Telling those who are not at the terminal how a run went: its transcript, and a notification."""

from collections.abc import Iterator
from contextlib import contextmanager

from deploykit.errors import DeploykitError
from deploykit.events import Emit, Outcome
from deploykit.fleet.hosts import Fleet
from deploykit.fleet.notifying import Notifier
from deploykit.fleet.records import Actor
from deploykit.fleet.transcript import Transcriber
from deploykit.masking import Mask
from deploykit.playbook import Playbook
from deploykit.releases.paths import Release


class Teller:
    def __init__(self, playbook: Playbook, actor: Actor, emit: Emit, silent: bool) -> None:
        self.silent = silent  # notifies nobody
        self.notifier = Notifier(playbook, actor, Mask())
        self._transcriber = Transcriber(emit)
        self.emit = self._transcriber.emit

    def open(self, fleet: Fleet, actor: Actor) -> None:
        self.notifier.mask, self.notifier.actor = fleet.mask, actor
        self._transcriber.open(fleet, actor)

    def close(
        self,
        ending: Outcome | DeploykitError | None,
        release: Release | None,
        *,
        hosts_go_on: bool = False,
    ) -> None:
        """While the hosts are still connected."""
        self.notifier.release = release
        self._transcriber.close(ending, hosts_go_on=hosts_go_on)


@contextmanager
def telling(playbook: Playbook, actor: Actor, emit: Emit, *, silent: bool) -> Iterator[Teller]:
    """It notifies last, so that a slow server keeps no lock."""
    teller = Teller(playbook, actor, emit, silent)
    try:
        yield teller
    except DeploykitError as error:
        if not teller.silent:
            teller.notifier.post(error, emit)
        raise
    if not teller.silent:
        teller.notifier.post(None, emit)
