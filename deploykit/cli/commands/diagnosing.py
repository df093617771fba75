"""Looking for faults in the running system."""

from deploykit.cli.command import command
from deploykit.cli.flags import PLAYBOOK, SKIP_HOST
from deploykit.cli.views.checkup import checkup
from deploykit.doctor.findings import Checkup
from deploykit.errors import ExitCode
from deploykit.events import Emit
from deploykit.loader import load_playbook

__all__ = ["doctor"]


@command(PLAYBOOK, SKIP_HOST, only_reads=True, reports=True, view=checkup, blocked=ExitCode.REFUSED)
def doctor(emit: Emit, playbook: str | None, skip_host: list[str]) -> Checkup:
    """Find faults in the queues, workers and Redis. Changes nothing.

    Example:
      deploykit doctor --playbook production
    """
    loaded = load_playbook(playbook)
    from deploykit.workflows.diagnosing.doctor import doctor

    return doctor(loaded, skip_hosts=skip_host, emit=emit)
