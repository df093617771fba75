"""A release that a PHP process on a host has booted, and that answers questions."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from deploykit.app.question import Answer, Question
from deploykit.app.questions import about_release
from deploykit.facts import Settings

T = TypeVar("T")

ANSWER_SECONDS = 300


def without_query(error: Exception) -> str:
    """Laravel quotes the query that failed, and PostgreSQL the row: both may hold a payload."""
    return str(error).partition(" (Connection: ")[0].partition(" (SQL: ")[0].partition("\n")[0]


class ProbeError(Exception):
    """The app threw while answering. The text is PHP's own message."""


class ProbeDied(ProbeError):
    """PHP ended, as it does on a fatal error. The next question boots the app again."""


class BootFailed(ProbeError):
    """The release does not boot."""


class App:
    def __init__(
        self,
        send: Callable[[Question[Any], float], Future[list[Any]]],
        boot_twin: "Callable[[], App] | None" = None,  # the same release, in another process
    ) -> None:
        self.send, self.boot_twin = send, boot_twin
        self._settings: Settings | None = None

    def ask(self, question: Question[T], seconds: float = ANSWER_SECONDS) -> Answer[T]:
        """Does not wait, so questions that are asked together share a round trip."""
        return Answer(self.send(question, seconds), question.answer)

    def answer(self, question: Question[T]) -> T:
        return self.ask(question).result()

    @property
    def settings(self) -> Settings:
        # Python 3.11's cached_property has one lock for all apps, so hosts would take turns.
        self._settings = self._settings or self.answer(about_release.settings())
        return self._settings
