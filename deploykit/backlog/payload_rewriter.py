"""Rewrites payloads for a release, asking its probe for what only the app knows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from deploykit.app import code as ask
from deploykit.app import seals
from deploykit.app.client import App
from deploykit.audit.classes.code import Code, NotYetKnown
from deploykit.backlog.rewrite_spool import RewriteSpool
from deploykit.renames.applicable import ApplicableRenames
from deploykit.renames.locks import lock_names, renamed_lock
from deploykit.renames.payloads import Payloads
from deploykit.renames.seals import Seals
from deploykit.renames.table import RenameTable
from deploykit.transport import at_once

K = TypeVar("K")
T = TypeVar("T")

_AT_ONCE = 2000


class PayloadRewriter:
    """`probe` is on the release that is to run the jobs. Nothing here writes to a queue."""

    def __init__(
        self, renames: RenameTable | Sequence[RenameTable], probe: App, live: App | None = None
    ) -> None:
        stages = [renames] if isinstance(renames, RenameTable) else renames
        target = Code("candidate", {})
        source = Code("live", target.sources)
        self.target, self.live = target, source if live else None  # for an audit to share
        self.changed = RewriteSpool()  # every job that was rewritten so far
        self._probes = {target: probe} | ({source: live} if live else {})
        self._probe, self._seals = probe, Seals()
        self.names = ApplicableRenames(list(filter(None, stages)), target, self.live)
        self._payloads = Payloads(self.names, self._seals)

    def __bool__(self) -> bool:
        return bool(self.names.stages)

    @property
    def may_change(self) -> str:
        """A regular expression that finds something in every job that `rewrite` changes."""
        return self._payloads.may_change if self else ""

    def after_switch(self) -> None:
        """From now on a job may have come from the release that it is rewritten for."""
        self.names = self.names.after_switch()
        self._payloads = Payloads(self.names, self._seals)

    def rewrite(self, payloads: Sequence[bytes]) -> list[bytes]:
        """In the same order. One that has nothing to rename, or cannot be read, is as it was."""
        jobs = list(payloads)
        places = self._payloads.worth_rewriting(jobs) if self else []
        known = {jobs[at]: self.changed.get(jobs[at]) for at in places}
        fresh = [old for old, new in known.items() if new is None]
        pairs = zip(fresh, self._each(self._payloads.rewrite, fresh), strict=True)
        changed = {old: new for old, new in pairs if old != new}
        self.changed.add(changed)
        known |= changed
        for at in places:
            jobs[at] = known[jobs[at]] or jobs[at]
        return jobs

    def rewrite_batches(self, options: Sequence[bytes]) -> list[bytes]:
        """The callbacks in rows of `job_batches`."""
        return self._each(self._payloads.rewrite_serialized, options) if self else list(options)

    def rewrite_locks(
        self, keys: Sequence[bytes], only: Mapping[str, str] | None = None
    ) -> list[bytes]:
        """Cache keys, of the classes that the audit or a rewritten job has brought up."""
        classes = self.names.classes
        if only is not None:  # the others still count, since one may begin with such a name
            classes = {old: only.get(old, old) for old in classes}
        names = self.work_out(lambda _: lock_names(classes, self._seals), [0])[0]
        return [renamed_lock(key, names) for key in keys]

    def work_out(self, compute: Callable[[K], T], keys: Iterable[K]) -> dict[K, T]:
        """Tries them all, fetches what they found missing in one go, and tries the rest again."""
        done: dict[K, T] = {}
        waiting = list(dict.fromkeys(keys))
        while waiting:
            for key in waiting:
                with suppress(NotYetKnown):
                    done[key] = compute(key)
            waiting = [key for key in waiting if key not in done]
            asking = [code for code in self._probes if code.wanted]
            assert asking or self._seals.wanted or not waiting, "it waits, and asked for nothing"
            at_once(self._fetch_facts, asking)
            self._fetch_seals()
        self._seals.known.clear()  # it holds decrypted jobs
        return done

    def _each(self, rewrite: Callable[[bytes], bytes], originals: Sequence[bytes]) -> list[bytes]:
        done: dict[bytes, bytes] = {}
        for start in range(0, len(originals), _AT_ONCE):
            done |= self.work_out(rewrite, originals[start : start + _AT_ONCE])
        return [done[original] for original in originals]

    def _fetch_facts(self, code: Code) -> None:
        code.known |= ask.answer(self._probes[code], sorted(code.wanted))
        code.wanted.clear()

    def _fetch_seals(self) -> None:
        if requests := list(self._seals.wanted):
            self._seals.known |= zip(requests, seals.answer(self._probe, requests), strict=True)
            self._seals.wanted.clear()
