"""The kinds of layout, and which one a fleet has."""

from deploykit.errors import Refused
from deploykit.fleet.hosts import Fleet
from deploykit.layouts.checkout import OneCheckout
from deploykit.layouts.folders import ReleaseFolders
from deploykit.layouts.image import Image
from deploykit.layouts.layout import Layout
from deploykit.releases.in_place import USE_RELEASES

KINDS: tuple[type[Layout], ...] = (Image, OneCheckout, ReleaseFolders)  # the first that fits


def layout_of(fleet: Fleet) -> Layout:
    """Refuses a fleet that mixes them."""
    hosts = {next(it for it in KINDS if it.fits(host)): host.name for host in fleet.hosts[::-1]}
    kind, *others = sorted(hosts, key=KINDS.index)
    for other in others if kind is not Image else ():  # which is never switched
        raise Refused(
            f"The site is one checkout on {hosts[kind]}, and not on {hosts[other]}.",
            fix=f"Clone it on {hosts[other]} too. Or, on {hosts[kind]}: {USE_RELEASES}",
        )
    return kind(fleet)
