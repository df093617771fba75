"""Logging in while the rest of deploykit is still being imported, which takes about as long."""

from collections.abc import Sequence

from deploykit.playbook import LOCAL, Playbook
from deploykit.ssh.network import Network


def log_in_ahead(playbook: Playbook, skipped: Sequence[str]) -> Network:
    """The run that is given this network closes it."""
    network = Network(playbook.ssh_config, playbook.forward_agent)
    hosts = {spec.host for spec in playbook.hosts}
    if hosts.issuperset(skipped):  # or the run is refused, and may have meant another host
        network.connect_ahead(hosts - {LOCAL, *skipped})
    return network
