"""The ways to a playbook's hosts."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from importlib import import_module

from deploykit.local import LocalTransport
from deploykit.playbook import LOCAL, HostSpec, Playbook
from deploykit.ssh.network import Network
from deploykit.transport import Transport
from deploykit.via import ViaTransport


def reach(spec: HostSpec, network: Network, stack: ExitStack) -> Transport:
    """It is closed with the network or with the stack."""
    if _by_fabric(spec):
        return network.connect(spec.host)
    transport = ViaTransport(spec.host, spec.via) if spec.via else LocalTransport()
    return stack.enter_context(closing(transport))


def log_in_ahead(playbook: Playbook, skipped: Sequence[str]) -> Network:
    """Logs in while the rest of deploykit is being imported, which takes about as long.

    The run that is given this network closes it.
    """
    network = Network(playbook.ssh_config, playbook.forward_agent)
    hosts = [spec for spec in playbook.hosts if spec.host not in skipped]
    # Or the run is refused, and may have meant another host.
    if {spec.host for spec in playbook.hosts}.issuperset(skipped):
        network.connect_ahead(spec.host for spec in hosts if _by_fabric(spec))
        import_module("deploykit.ssh.login")  # first, since the logins wait for it
    return network


def _by_fabric(spec: HostSpec) -> bool:
    return not spec.via and spec.host != LOCAL
