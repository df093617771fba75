"""Has a host keep back the jobs that are like one that the audit has found no problem in.

Such a job is *sound*. The host sends a number for it, and the bytes of every other job.
"""

import threading
import uuid
from collections import deque
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from deploykit.app.client import App
from deploykit.app.question import Question
from deploykit.app.questions import about_release
from deploykit.audit.matching import kinds
from deploykit.audit.matching.alike import MAX_SORTS
from deploykit.audit.matching.sorter import SEALED, Sort
from deploykit.audit.payloads import signatures
from deploykit.transport import in_thread

TWINS, WORTH_TWINS = 2, 40_000  # jobs


class Sieve:
    """`app` is the release whose key opens and verifies. It shows what `unless` finds."""

    def __init__(self, app: App, unless: str = "") -> None:
        self._app = app
        self._rules = {
            "id": uuid.uuid4().hex,
            "bytes": kinds.MAX_BYTES,
            "envelope": _for_php(kinds.ENVELOPE),
            "unless": unless and _for_php(unless),
            "sealed": SEALED.decode(),
            "reference": _for_php(kinds.REFERENCE),
            "target": _for_php(kinds.TARGET),
            "targets": kinds.MAX_TARGETS,
            "signed": _for_php(signatures.SIGNED.pattern.decode()),
            "hash": _for_php(r"\G" + signatures.HASH.pattern.decode()),
        }
        self._sound: deque[tuple[Sort, bool]] = deque(maxlen=MAX_SORTS)
        self._sifters: dict[App, _Sifter] = {}
        self._twins: list[App] = []  # that have booted
        self._has_twins = False

    @property
    def sifters(self) -> list[App]:
        """For a connection to a server, which any probe can make. None while nothing is sound."""
        return [self.sifter(it) for it in self._twins or [self._app]] if self._sound else []

    def sifter(self, app: App) -> App:
        """It adds, to each question that reads jobs, what that probe has not been told yet."""
        with _telling:
            if app not in self._sifters:
                has_key = app is self._app or app in self._twins
                self._sifters[app] = _Sifter(app, self._rules, self._sound, has_key)
            return self._sifters[app]

    def learn(self, sort: Sort, signed: bool) -> None:
        with _telling:
            for news in (self._sound, *(it.untold for it in self._sifters.values())):
                news.append((sort, signed))

    def expect(self, jobs: int) -> None:
        """Many are sifted by probes of their own, so that no question waits behind them."""
        if jobs >= WORTH_TWINS and not self._has_twins and self._app.boot_twin:
            self._has_twins = True
            for _ in range(TWINS):
                in_thread(self._add_twin, self._app.boot_twin())

    def _add_twin(self, twin: App) -> None:
        twin.answer(about_release.ready())
        self._twins.append(twin)


_telling = threading.Lock()


class _Sifter(App):
    def __init__(
        self, app: App, rules: dict[str, Any], sound: deque[tuple[Sort, bool]], has_key: bool
    ) -> None:
        super().__init__(self._send_with_news)
        self._app, self._rules, self.untold = app, rules, sound.copy()
        self._has_key = has_key
        self._patterns: set[int] = set()  # that it has been told

    def _send_with_news(self, question: Question[Any], seconds: float) -> Future[list[Any]]:
        with _telling:
            sound = [it for it in self.untold if self._has_key or not _needs_the_key(*it)]
            patterns = {it for (it, _), _ in sound if it.number not in self._patterns}
            news = {
                "rules": self._rules,
                "patterns": [
                    (it.kind.decode(), it.number, _for_php(it.source), it.spells_out)
                    for it in patterns
                ],
                "sound": [(it.number, text.decode(), signed) for (it, text), signed in sound],
            }
            self._patterns.update(it.number for it in patterns)
            self.untold.clear()
            arguments = {**question.arguments, "sieve": news}
            return self._app.send(replace(question, arguments=arguments), seconds)


def _needs_the_key(sort: Sort, signed: bool) -> bool:
    return signed or sort[0].kind.startswith(SEALED)


def _for_php(expression: str) -> str:
    return f"\x01{expression}\x01"
