"""Which of a playbook's hosts a command is meant for."""

from collections.abc import Sequence

from deploykit.errors import UsageError
from deploykit.fleet.hosts import hosts_without
from deploykit.playbook import HostSpec, Playbook


def chosen(
    playbook: Playbook, hosts: Sequence[str], roles: Sequence[str], skipped: Sequence[str]
) -> list[HostSpec]:
    """Those that are named or have one of the roles, in the playbook's order. By default, all."""
    for what, given, known in (
        ("host", hosts, [spec.host for spec in playbook.hosts]),
        ("role", roles, sorted({role for spec in playbook.hosts for role in spec.roles})),
    ):
        for name in (name for name in given if name not in known):
            fix = f"Name one of: {', '.join(known)}." if known else "Give its hosts `roles`."
            raise UsageError(f"--{what} {name}: {playbook.file} has no such {what}.", fix=fix)
    specs = hosts_without(playbook, skipped)
    if hosts or roles:
        specs = [it for it in specs if it.host in hosts or set(it.roles) & set(roles)]
    if not specs:
        raise UsageError("--skip-host leaves none of the chosen hosts.", fix="Choose others.")
    return specs
