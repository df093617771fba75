"""Asking a host's store many questions without waiting out the link for each."""

import itertools
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import msgspec

from deploykit.agent import steps
from deploykit.agent.client import ANSWER_SECONDS, Agent
from deploykit.agent.steps import STORE
from deploykit.app.client import Probe

T = TypeVar("T")

IN_FLIGHT = 6  # portions in each direction, of about 2 MB at most


class Pipeline(Probe):
    """It answers in order. An agent that is left alone finishes the question that it has begun."""

    def __init__(self, agent: Agent) -> None:
        super().__init__(lambda question, arguments: self.send(question, arguments)())
        self._agent = agent
        self.series, self.turns = uuid.uuid4().hex, itertools.count()

    def send(self, question: str, arguments: dict[str, Any]) -> Callable[[], Any]:
        ask = steps.ask(STORE, question, ANSWER_SECONDS, **arguments)
        reply = self._agent.send(ask, ordered=True)
        return lambda: reply.result()[0]


def begin(probe: Probe, question: str, answer: type[T], /, **arguments: Any) -> Callable[[], T]:
    """Gives a function that waits for the answer. Only a pipeline asks before that is called."""
    if not isinstance(probe, Pipeline):
        return partial(probe.ask, question, answer, **arguments)
    given = probe.send(question, arguments)
    return lambda: msgspec.convert(given(), answer, strict=False)


def begin_change(probe: Probe, change: str, /, **arguments: Any) -> Callable[[], int]:
    """Once one has failed, the host refuses those that were sent behind it."""
    if not isinstance(probe, Pipeline):
        return begin(probe, change, int, **arguments)
    place = {"series": probe.series, "turn": next(probe.turns)}
    return begin(probe, "in_order", int, change=change, **place, **arguments)
