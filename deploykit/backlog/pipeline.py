"""Asking a host's store many questions without waiting out the link for each."""

import itertools
import uuid
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from deploykit.agent import steps
from deploykit.agent.client import Agent
from deploykit.agent.steps import STORE
from deploykit.app.client import App
from deploykit.app.question import Question
from deploykit.app.questions import about_jobs

T = TypeVar("T")

IN_FLIGHT = 6  # portions in each direction, of about 2 MB at most


class Pipeline(App):
    """It answers in order. An agent that is left alone finishes the question that it has begun."""

    def __init__(self, agent: Agent) -> None:
        super().__init__(
            lambda it, seconds: agent.send(steps.ask(STORE, it, seconds), ordered=True)
        )
        self.series, self.turns = uuid.uuid4().hex, itertools.count()


def begin(app: App, question: Question[T]) -> Callable[[], T]:
    """Gives a function that waits for the answer. Only a pipeline asks before that is called."""
    return app.ask(question).result if isinstance(app, Pipeline) else partial(app.answer, question)


def begin_change(app: App, change: Question[int]) -> Callable[[], int]:
    """Once one has failed, the host refuses those that were sent behind it."""
    if isinstance(app, Pipeline):
        change = about_jobs.in_order(change.name, app.series, next(app.turns), change.arguments)
    return begin(app, change)
