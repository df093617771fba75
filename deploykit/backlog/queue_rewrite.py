"""Rewriting what waits in the app's stores.

The work is done beforehand, into a journal on every host. Nothing stored changes before the
commit. After it each host follows the journal, with us or alone, before it lets its workers go.
"""

import shlex
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, repeat
from itertools import count as numbers
from typing import Any, NamedTuple

from deploykit.agent import steps
from deploykit.agent.client import Reply, StepFailed
from deploykit.agent.steps import Step, ask_store
from deploykit.app.client import ProbeError, without_query
from deploykit.app.question import Answer, Question
from deploykit.app.questions import about_jobs
from deploykit.app.questions.about_jobs import FailureMark, Unlisted
from deploykit.backlog.copying import COPYING
from deploykit.backlog.payload_rewriter import PayloadRewriter
from deploykit.backlog.pipeline import IN_FLIGHT
from deploykit.errors import NeedsAPerson, Refused
from deploykit.events import Notice, Progress, step
from deploykit.fleet.hosts import Fleet
from deploykit.fleet.records import Actor, note
from deploykit.fleet.site import Site, on_any_host
from deploykit.layouts.kinds import layout_of
from deploykit.pools.busy import job_name
from deploykit.renames import journal
from deploykit.renames.journal import Entry, Kind
from deploykit.renames.locks import DEBOUNCED, UNIQUE, lock_store
from deploykit.renames.payloads import PLAIN
from deploykit.shell import Script
from deploykit.spelling import class_key, count

_CHECK = (
    "Check that the queue's store and the cache answer, that the app's Redis user may run LSET, "
    "and that the hosts' disks have room for a backup."
)

_FRESH_SECONDS = 0.25
_Slice = tuple[bool, list[Unlisted]]


class _Asked(NamedTuple):
    at: float
    mark: Answer[FailureMark] | None
    unlisted: Question[_Slice]
    first: Answer[_Slice]


@dataclass
class QueueRewrite:
    fleet: Fleet
    sites: Sequence[Site]  # the leader first
    connections: Sequence[str]  # one for each place that holds jobs
    rewriter: PayloadRewriter
    release: str
    actor: Actor
    mark: FailureMark | None = None
    some_are_dead: bool = False  # by a person's word, so their reserved jobs may be rewritten
    journaled: int = field(default=0, init=False)  # jobs
    queues: set[str] = field(default_factory=set, init=False)  # where a walk met such a job
    _altered: set[Kind] = field(default_factory=set, init=False)  # by the journal
    _caches: list[str] = field(default_factory=list, init=False)
    _batches: bool = field(default=False, init=False)
    _walks: Iterator[int] = field(default_factory=numbers, init=False)
    _walked: int | None = field(default=None, init=False)  # all that it found is in the journal
    _asked: _Asked | None = field(default=None, init=False)

    def __bool__(self) -> bool:
        """Without renames, nothing here does anything."""
        return bool(self.rewriter)

    @property
    def reuses_names(self) -> bool:
        return bool(self and self.rewriter.names.reused)

    @property
    def leader(self) -> Site:
        return next((site for site in self.sites if not site.host.agent.lost), self.sites[0])

    def prepare(self, allow: Collection[str]) -> None:
        """The bulk of the work, while the queues flow."""
        if self:
            with step(self.fleet.emit, "backup") as saving:
                self._require_locks_to_follow(allow)
                self.open()
                self._add_unlisted(held=False)
                saving.detail = f"{count(self.journaled, 'job')} to rewrite"

    def ask_ahead(self) -> None:
        """For `before_commit`, so that its round trip can overlap another. No worker may run."""
        if self and not self._asked:
            store, unlisted = self.leader.store, self._next_walk(held=True)
            mark = None if self.mark else store.ask(about_jobs.failure_mark())
            self._asked = _Asked(time.monotonic(), mark, unlisted, store.ask(unlisted))

    def before_commit(self) -> None:
        """Gives the hosts all that they need to finish alone, and `recover` after them."""
        self.ask_ahead()
        if not self._asked:
            return
        (at, mark, unlisted, first), self._asked = self._asked, None
        is_stale = time.monotonic() - at > _FRESH_SECONDS
        with self._worded():
            self.mark = mark.result() if mark else self.mark
        self._walk(unlisted, first)
        if is_stale:
            self._add_unlisted(held=True)
        stages = [stage.lines() for stage in self.rewriter.names.stages]
        for site in self.sites:
            noted = note(site.host.paths, self.actor, renames=stages, failure_mark=self.mark)
            site.host.agent.send(noted, ordered=True)

    def after_switch(self) -> None:
        self.rewriter.after_switch()
        for old in sorted(self.rewriter.names.reused):
            text = f"The new release has {old} too, so from the switch on a job keeps that name."
            self.fleet.emit(Notice(text))

    def all_but_jobs(self, unswitched: Collection[Site]) -> None:
        """Adds the stragglers, and renames the locks and batches, which a job of any queue may use.
        After that, only `queues` have anything left to rename."""
        if self:
            self._add_unlisted(held=False)
        if self._altered - {"job"}:
            self._on_any(unswitched, lambda site: [self._follow(site, held=True, connections=[])])

    def before_resume(self, unswitched: Collection[Site]) -> None:
        """Adds the stragglers, and has a host that has switched rewrite."""
        if not (self and self._able(unswitched)):
            return
        with step(self.fleet.emit, "rewrite") as rewriting:
            self._add_unlisted(held=False)
            self._on_any(unswitched, partial(self.follow, queues=sorted(self.queues)))
            rewriting.detail = count(self.journaled, "job")

    def follow(self, site: Site, queues: Sequence[str] | None = None) -> list[Step]:
        """For a host's plan, between its switch and its resume. With no `queues` it walks all."""
        if not self:
            return []
        return [steps.once(f"{self.actor.id} follow", self._follow(site, queues, held=True))]

    def sweep(self) -> bool:
        """Rewrites while the workers run. Gives whether one of them has a job that needed it."""
        running = self._add_unlisted(held=False)
        if self._altered:
            with self._worded():
                follow = self._follow(self.leader, sorted(self.queues), held=False)
                self.leader.host.agent.send(follow).result()
        return running

    def close(self) -> None:
        for site in [] if self._altered else self.sites:
            site.host.agent.send(*self.discard(site), ordered=True)

    def open(self) -> None:
        """Starts the journal with the jobs that the audit has rewritten already."""
        with self._worded():
            store = self.leader.store
            self._batches = store.answer(about_jobs.try_replacing(connections=self.connections))
            self._caches = self._caches_with_locks()
            for site in self.sites:
                site.host.agent.send(*self._make_room(site))
            _require_kept(self._append(journal.header(self.rewriter.names.stages)))
            entries = (Entry("job", old, new) for old, new in self.rewriter.changed.pairs())
            self._write(entries, ahead=IN_FLIGHT)

    def _able(self, unswitched: Collection[Site]) -> list[Site]:
        return [it for it in self.sites if it not in unswitched and not it.host.agent.lost]

    def _on_any(self, unswitched: Collection[Site], work: Callable[[Site], list[Step]]) -> None:
        if (able := self._able(unswitched)) and (error := on_any_host(able, work)):
            cause = f"Waiting jobs could not be renamed: {without_query(error)}"
            raise NeedsAPerson(cause, fix=_CHECK)

    def _follow(
        self, site: Site, queues: Sequence[str] | None = None, *, held: bool, **instead: Any
    ) -> Step:
        """It rides out a short failure of the store, and then fails with the store's message."""
        where = self._where(site, held) | instead
        where["sieve"]["queues"] = queues
        work = ask_store(about_jobs.follow_journal(COPYING, **where))
        return steps.persist(work, "done", seconds=2 * self.fleet.playbook.queue.lease)

    def discard(self, site: Site) -> list[Step]:
        return [steps.remove(self._path(site))] if self else []

    def _add_unlisted(self, *, held: bool) -> bool:
        unlisted = self._next_walk(held=held)
        return self._walk(unlisted, self.leader.store.ask(unlisted))

    def _next_walk(self, *, held: bool) -> Question[_Slice]:
        since, self._walked = self._walked, None
        return about_jobs.unlisted_items(next(self._walks), since, **self._where(self.leader, held))

    def _walk(self, unlisted: Question[_Slice], first: Answer[_Slice]) -> bool:
        store, running = self.leader.store, False
        with self._worded():
            for answer in chain([first], map(store.ask, repeat(unlisted))):
                ended, found = answer.result()
                self._write(self._entries([it for it in found if it.free]))
                taken = [it.old for it in found if not it.free]
                running |= self.rewriter.rewrite(taken) != taken
                if ended:
                    break
        self._walked = unlisted.arguments["walk"]
        return running

    def _entries(self, found: list[Unlisted]) -> Iterator[Entry]:
        ways: dict[Kind, Callable[[Sequence[bytes]], list[bytes]]] = {
            "job": self.rewriter.rewrite,
            "batch": self.rewriter.rewrite_batches,
            "lock": self.rewriter.rewrite_locks,
        }
        self.queues |= {it.queue for it in found if it.kind == "queue"}
        for kind, rewrite in ways.items():
            items = [it for it in found if it.kind == kind]
            olds = list(dict.fromkeys(it.old for it in items))
            new = dict(zip(olds, rewrite(olds) if olds else (), strict=True))
            self.queues |= {it.queue for it in items if it.queue and new[it.old] != it.old}
            yield from (Entry(kind, *pair) for pair in new.items())

    def _write(self, entries: Iterable[Entry], ahead: int = 0) -> None:
        """Pieces may be sent `ahead` only while a failure discards the journal: it leaves a gap."""

        def counted() -> Iterator[Entry]:
            for entry in entries:
                if entry.old != entry.new:
                    self._altered.add(entry.kind)
                    self.journaled += entry.kind == "job"
                yield entry

        sent: deque[dict[Site, Reply]] = deque()
        for piece in journal.in_pieces(counted()):
            sent.append(self._append(piece))
            if len(sent) > ahead:
                _require_kept(sent.popleft())
            self.fleet.emit(Progress(f"{self.journaled:,} jobs backed up"))
        for replies in sent:
            _require_kept(replies)

    def _append(self, text: str) -> dict[Site, Reply]:
        return {
            site: site.host.agent.send(steps.keep(self._path(site), text), ordered=True)
            for site in self.sites
        }

    def _path(self, site: Site) -> str:
        return f"{site.host.paths.release(self.release)}/{journal.FOLDER}/{self.actor.id}.jsonl"

    def _make_room(self, site: Site) -> list[Step]:
        """A checkout has no releases for its journals to be pruned with."""
        if not layout_of(self.fleet).overwrites:
            return []
        folder = shlex.quote(self._path(site).rpartition("/")[0])
        older = f"ls -r | grep -v {self.actor.id} | tail -n +{self.fleet.playbook.keep}"
        return [steps.run(Script(f"cd {folder} && {older} | xargs rm -f"))]

    def _where(self, site: Site, held: bool) -> dict[str, Any]:
        words = [word if word.isascii() else "" for word in self.rewriter.names.words]
        return {
            "sieve": {"unless": PLAIN.decode(), "words": words},
            "journal": self._path(site),
            "connections": self.connections,
            "none_runs": held and self.some_are_dead and not self.fleet.playbook.queue.let_finish,
            "batches": self._batches,
            # A lock under a reused name is soon the new class's own.
            "caches": self._caches if held or not self.rewriter.names.reused else [],
            "locks": [UNIQUE.decode(), DEBOUNCED.decode()],
        }

    def _caches_with_locks(self) -> list[str]:
        named = {found for job, _ in self.rewriter.changed.pairs() if (found := lock_store(job))}
        return sorted({self.sites[0].settings.cache.name, *named})

    def _require_locks_to_follow(self, allow: Collection[str]) -> None:
        """Only a deploy is refused: the way back from a bad release stays open."""
        cache, allowed = self.sites[0].settings.cache, set(map(class_key, allow))
        jobs = () if cache.redis or cache.table else self.rewriter.changed.pairs()
        locking = ((old, new) for old, new in jobs if lock_store(old) or b"debounceOwner" in old)
        names = {job_name(old) for old, new in locking if job_name(old) != job_name(new)}
        if not (stuck := sorted(name for name in names if class_key(name) not in allowed)):
            return
        cause = (
            f"The keys of a {cache.driver} cache cannot be listed, so the locks of {stuck[0]} "
            "would keep their old name, and each such job could be queued a second time."
        )
        if self.actor.action != "deploy":
            self.fleet.emit(Notice(cause))
            return
        flags = " ".join(f"--allow {shlex.quote(name)}" for name in stuck)
        fix = f"Deploy when none is waiting. If a second job does no harm, pass {flags}."
        raise Refused(cause, fix=fix)

    @contextmanager
    def _worded(self) -> Iterator[None]:
        try:
            yield
        except (ProbeError, StepFailed) as error:
            cause = f"[renames] could not be applied to the waiting jobs: {without_query(error)}"
            raise Refused(cause, fix=_CHECK) from None


def _require_kept(replies: dict[Site, Reply]) -> None:
    """A host that is lost has the journal as far as it got, and is reported elsewhere."""
    for site, reply in replies.items():
        if reply.exception() and not site.host.agent.lost:
            reply.result()
