"""Sending each host a part of its plan, and hearing back from those that still answer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from deploykit.agent.plans import Plan
from deploykit.agent.steps import Step
from deploykit.errors import HostLost
from deploykit.fleet.holds import SafetyHold, parse_holds, read_holds
from deploykit.fleet.site import Site


class Verdict(NamedTuple):
    word: str
    results: list[Any]  # of the steps that it chose


@dataclass
class Orders:
    plans: Mapping[Site, Plan]  # the leader's first
    holds: dict[Site, list[SafetyHold]] = field(default_factory=dict)  # as each host last said

    def tell(
        self, what: Callable[[Plan], list[Step]], sites: Sequence[Site] | None = None, **how: bool
    ) -> dict[Site, list[Any]]:
        chosen = self.plans if sites is None else sites
        return self.tell_each({site: what(self.plans[site]) for site in chosen}, **how)

    def tell_each(
        self, orders: Mapping[Site, list[Step]], *, wait: bool = True, last: bool = False
    ) -> dict[Site, list[Any]]:
        """With `last`, each host also says which safety holds it is left with."""
        replies = {
            site: site.host.agent.send(*order, *[read_holds(site.host.paths)] * last, ordered=True)
            for site, order in orders.items()
        }
        results = {
            site: reply.result()
            for site, reply in replies.items()
            if wait and not isinstance(reply.exception(), HostLost)
        }
        if last:
            self.holds |= {site: parse_holds(site.name, it.pop()) for site, it in results.items()}
        return results

    def decide(self, ask: Callable[[Plan], Step], *, last: bool = False) -> dict[Site, Verdict]:
        """For a step that branches on the commit record."""
        answers = self.tell(lambda plan: [ask(plan)], last=last)
        return {site: Verdict(*branch) for site, [branch] in answers.items()}
