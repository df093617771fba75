"""What a job has outside its payload: its batch's callbacks, and its lock.

A deploy renames all of them at the switch. `retry` does so for the jobs that it puts back.
"""

from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence

from deploykit.app.client import App, ProbeError, without_query
from deploykit.app.questions import about_jobs
from deploykit.backlog.payload_rewriter import PayloadRewriter
from deploykit.errors import Refused
from deploykit.renames.locks import DEBOUNCED, UNIQUE, lock_store


class Belongings:
    def __init__(self, store: App, cache: str) -> None:
        self._store, self._caches = store, {cache}
        self._batches: dict[str, tuple[bytes, bytes]] = {}  # old and new, until they are written
        self._locks_moved: set[tuple[str, str]] = set()  # by cache and old class

    def renamed_batches(
        self, rewriters: Sequence[PayloadRewriter], rows: Mapping[str, bytes]
    ) -> dict[str, bytes]:
        """The options of these batches, by id, as `rename` will leave them."""
        options = list(rows.values())
        for rewriter in rewriters:
            options = rewriter.rewrite_batches(options)
        renamed = dict(zip(rows, options, strict=True))
        self._batches |= {it: (rows[it], new) for it, new in renamed.items() if new != rows[it]}
        return renamed

    def rename(self, jobs: Iterable[bytes], rewriters: Iterable[PayloadRewriter]) -> None:
        """Before the jobs are queued, since a worker may take one at once."""
        self._caches.update(filter(None, map(lock_store, jobs)))
        try:
            if batches := {it: list(map(_text, pair)) for it, pair in self._batches.items()}:
                self._store.answer(about_jobs.replace_batches(batches=batches))
                self._batches.clear()
            for rewriter in rewriters:
                self._move_locks(rewriter)
        except ProbeError as error:
            raise Refused(
                f"[renames] could not be applied to the jobs' batches and locks: "
                f"{without_query(error)}",
                fix="Check that the database and the cache answer, then try again.",
            ) from None

    def _move_locks(self, rewriter: PayloadRewriter) -> None:
        """A lock under a name that the release has reused may be the new class's own."""
        names = rewriter.names.after_switch()
        gone = {old: new for old, new in names.classes.items() if old != new}
        for cache in sorted(self._caches):
            if self._locks_moved.issuperset(wanted := {(cache, old) for old in gone}):
                continue
            locks = [UNIQUE.decode(), DEBOUNCED.decode()]
            keys = self._store.answer(about_jobs.list_locks(cache, locks))
            pairs = zip(keys, rewriter.rewrite_locks(keys, gone), strict=True)
            if moves := {_text(old): _text(new) for old, new in pairs if old != new}:
                self._store.answer(about_jobs.move_locks(cache, locks, moves))
            self._locks_moved |= wanted


def _text(data: bytes) -> str:
    return b64encode(data).decode()
