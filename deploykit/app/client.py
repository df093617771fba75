"""The Python end of a probe: a PHP process that has booted one release and answers questions."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import msgspec

from deploykit.facts import Settings
from deploykit.transport import in_thread

T = TypeVar("T")


def without_query(error: Exception) -> str:
    """Laravel quotes the query that failed, and PostgreSQL the row: both may hold a payload."""
    return str(error).partition(" (Connection: ")[0].partition(" (SQL: ")[0].partition("\n")[0]


class ProbeError(Exception):
    """The app threw while answering. The text is PHP's own message."""


class ProbeDied(ProbeError):
    """PHP ended, as it does on a fatal error. The next question boots the app again."""


class BootFailed(ProbeError):
    """The release does not boot."""


class Probe:
    def __init__(self, send: Callable[[str, dict[str, Any]], Any]) -> None:
        self._send = send
        self._settings: Settings | None = None
        self._foreseen: dict[tuple[str, bytes], Future[Any]] = {}

    def foresee(self, question: str, /, **arguments: Any) -> None:
        """Asks now, so that the same `ask` later costs no round trip of its own."""
        key = question, msgspec.json.encode(arguments)
        self._foreseen[key] = in_thread(self._send, question, arguments)

    def ask(self, question: str, answer: type[T], /, **arguments: Any) -> T:
        """Calls that function of a `questions.php` under `php/`. It costs one round trip."""
        key = question, msgspec.json.encode(arguments) if self._foreseen else b""
        early = self._foreseen.pop(key, None)
        given = early.result() if early else self._send(question, arguments)
        return msgspec.convert(given, answer, strict=False)

    @property
    def settings(self) -> Settings:
        # Python 3.11's cached_property has one lock for all probes, so hosts would take turns.
        self._settings = self._settings or self.ask("settings", Settings)
        return self._settings
