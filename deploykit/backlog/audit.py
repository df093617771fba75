"""Reads the waiting jobs, asks both releases what the rules need to know, and reports."""

import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice

from deploykit.app import code as ask
from deploykit.app.client import App, BootFailed, ProbeError
from deploykit.app.sieve import Sieve
from deploykit.audit import hazards
from deploykit.audit.classes.code import Code
from deploykit.audit.matching.alike import Alike, Judged
from deploykit.audit.matching.sorter import Sorter
from deploykit.audit.payloads.envelopes import read_batch, read_decrypted, read_payload
from deploykit.audit.payloads.parsing import Payload
from deploykit.audit.payloads.problems import Problem
from deploykit.audit.payloads.shapes import Sealed, Shape, Unreadable
from deploykit.audit.possible import possible_shapes
from deploykit.audit.tally import Tally
from deploykit.audit.verdicts import Verdict, judge, on_failure_only
from deploykit.backlog.payload_rewriter import PayloadRewriter
from deploykit.backlog.skim import Skim
from deploykit.errors import Refused
from deploykit.events import Audited, Emit, Progress
from deploykit.facts import Page
from deploykit.findings import FailedJobs, Finding, Report
from deploykit.memory import out_of_memory, refused_without_memory
from deploykit.queues.store import QueueReader
from deploykit.queues.stores import not_read
from deploykit.renames.live import RenamedLive
from deploykit.renames.table import RenameTable
from deploykit.transport import at_once, in_thread

Troubled = dict[int, list[Problem]]  # the jobs of a page that have problems, by their places
Harmed = Callable[[str, bytes, tuple[Finding, ...]], None]  # a job's queue, bytes and findings
Batches = Callable[[dict[str, bytes]], dict[str, bytes]]  # options by id: stored, then renamed

LIVE, CANDIDATE = "live", "candidate"
_SECONDS_BETWEEN_WORDS = 0.25  # of progress, each of which wakes the display
_MAX_REMEMBERED = 20_000  # shapes, and batches; past that they are worked out again
_JOBS_AT_ONCE, _BYTES_AT_ONCE = 2000, 2 << 20  # small queues share their round trips up to this


class Audit:
    def __init__(
        self,
        *,
        live: App | None,
        candidate: App,
        readers: Sequence[QueueReader],
        emit: Emit,
        allow: Collection[str] = (),
        renames: RenameTable | Sequence[RenameTable] = (),
        doubts: bool = True,  # whether to report what a job may never come to
        batches: Batches | None = None,  # if not as `renames` leave them
        skim: Skim | None = None,  # of the same queues
    ) -> None:
        self._skim = skim
        self._doubts, self._renamed_batches = doubts, batches or self._rename_batches
        self._readers, self._emit, self._allow = readers, emit, allow
        self._probes = {CANDIDATE: candidate} | ({LIVE: live} if live else {})
        self.rewriter = PayloadRewriter(
            renames, candidate, live
        )  # jobs are judged as it leaves them
        self._candidate, self._live = self.rewriter.target, self.rewriter.live
        self._before = self._live  # what a rewritten job is compared with
        if self._live and self.rewriter:
            self._before = RenamedLive(self._live, self.rewriter.names)
        self._verdicts: dict[Shape, Verdict] = {}
        self._batches: dict[str, list[Problem]] = {}
        self._sorter = Sorter(partial(ask.decrypt, candidate))
        self._sieve = Sieve(candidate, unless=self.rewriter.may_change)
        self._alike = Alike(self._judge_in_full, partial(ask.verify, candidate), self._sieve.learn)
        self._tally = Tally()
        self._timeouts: set[float] = set()  # the least and the greatest among waiting jobs
        self._possible: list[Problem] | None = None
        self._failed: FailedJobs | None = None

    @property
    def may_harm_stragglers(self) -> bool:
        """The live release can queue a job that the candidate would harm."""
        return bool(self._possible)

    @property
    def classes_at_risk(self) -> frozenset[str]:
        """Those at fault in such a job, but for the allowed ones."""
        findings = self._findings("any", self._possible or [])
        return frozenset(it.class_name for it in findings if it.class_name and it.blocks())

    def run(self, harmed: Harmed | None = None) -> Report:
        """Judges every waiting job the first time, and later those that have arrived since.

        `harmed` is told of each of those that has a finding.
        """
        with _probe_errors():
            pages = self._unread()
            if self._possible is None:
                self._emit(Progress("comparing the classes that can be queued"))
                pages = self._begin(pages)
            next_word = 0.0
            for page, troubled in self._judge_pages(pages):
                _count(self._tally, page, troubled)
                if harmed:
                    for at, problems in troubled.items():
                        harmed(page.queue, page.payloads[at], self._findings(page.queue, problems))
                if self._tally.jobs >= _JOBS_AT_ONCE and time.monotonic() >= next_word:
                    next_word = time.monotonic() + _SECONDS_BETWEEN_WORDS
                    self._emit(Progress(f"{self._tally.jobs:,} jobs judged"))
        return self._report()

    def findings_of(
        self, pages: Iterable[Page]
    ) -> Iterator[tuple[str, bytes, tuple[Finding, ...]]]:
        """Each job's queue, bytes and own findings, in order. The report is left as it was."""
        with _probe_errors():
            for page, troubled in self._judge_pages(pages):
                for at, raw in enumerate(page.payloads):
                    found = self._findings(page.queue, troubled[at]) if at in troubled else ()
                    yield page.queue, raw, found

    def judge_failed(self) -> Report:
        """Adds which rows of `failed_jobs` the candidate could retry."""
        tally, retryable = Tally(), 0
        pages = ask.failed_jobs(self._probes.get(LIVE, self._probes[CANDIDATE]))
        with _probe_errors(doing="read the failed jobs"):
            for page, troubled in self._judge_pages(pages):
                _count(tally, page, troubled)
                lost = [not all(one.on_failure for one in found) for found in troubled.values()]
                retryable += len(page.payloads) - sum(lost)
        self._failed = FailedJobs(jobs=tally.jobs, retryable=retryable, findings=tally.findings(()))
        return self._report()

    def job_classes(self) -> list[str]:
        """Those that the candidate can queue."""
        with _probe_errors():
            return list(self.rewriter.work_out(lambda _: self._candidate.queueables(), [""])[""])

    def signal_hazards(self, retry_after: float) -> list[str]:
        """Why a worker of the live release might be running a job that is not reserved."""
        live = self._live
        if live is None:
            return ["the live release's jobs cannot be inspected"]
        with _probe_errors():
            names = self.rewriter.work_out(lambda _: live.queueables(), [""])[""]
            classes = [
                facts for facts in self.rewriter.work_out(live.find, names).values() if facts
            ]
            by_name = {facts.name: facts for facts in classes}
            let_go = self.rewriter.work_out(
                lambda name: hazards.lets_go(by_name[name], live), by_name
            )
            check = partial(
                hazards.hazards, retry_after=retry_after, jobs_let_go=any(let_go.values())
            )
            found = self.rewriter.work_out(lambda name: list(check(by_name[name], live)), by_name)
        reasons = sorted(reason for reasons in found.values() for reason in reasons)
        if not all(hazards.timeout_is_safe(timeout, retry_after) for timeout in self._timeouts):
            reasons.append("a waiting job has a timeout that may reach retry_after")
        return reasons

    def _findings(self, queue: str, problems: list[Problem]) -> tuple[Finding, ...]:
        tally = Tally()
        tally.add(queue, problems)
        return tally.findings(self._allow)

    def _report(self) -> Report:
        findings = self._tally.findings(self._allow, self._possible or (), not_read(self._readers))
        report = Report(jobs=self._tally.jobs, findings=findings, failed=self._failed)
        self._emit(Audited(report))
        return report

    def _unread(self) -> Iterator[Page]:
        for reader in self._readers:
            yield from reader.unread(self._sieve)

    def _begin(self, pages: Iterator[Page]) -> Iterator[Page]:
        """Both releases tell what they can, while the first jobs are on their way."""

        def fetch(code: Code) -> None:
            code.known |= ask.ahead(self._probes[code.name], sources=code is self._live)

        fetched = in_thread(at_once, fetch, [self._live, self._candidate] if self._live else [])
        skim = self._skim if self._skim and self._skim.is_of_use else None
        first = [] if skim else list(islice(pages, 1))
        fetched.result()
        self._possible = self._judge_possible()
        if skim:
            is_reading = skim.jobs is None
            if not self._adopt(skim):
                skim.close()
            elif is_reading:  # so it has only just seen the end of each queue
                return iter(())
        return chain(first, pages)

    def _adopt(self, skim: Skim) -> bool:
        """Goes on from where it ended, if no job that it has met has a problem."""
        if self.rewriter:
            return False
        for payloads in skim.kept():
            if not all(it.by_shape and not it.problems for it in self._judge_parsed(payloads)):
                return False
        places = [[it.names for it in readers] for readers in (skim.readers, self._readers)]
        if skim.jobs is None or not skim.is_of_use or places[0] != places[1]:
            return False
        self._readers = skim.readers
        self._tally.add("", (), skim.jobs)
        return True

    def _judge_possible(self) -> list[Problem]:
        """This also fetches the facts that jobs arriving later will need."""
        live = self._live if not_read(self._readers) else self._before  # unread is unrewritten
        if live is None:
            return []

        def shapes_of(name: str) -> set[Shape]:
            self._candidate.want(name)
            return possible_shapes(name, live)

        work_out = self.rewriter.work_out
        names = work_out(lambda _: live.queueables(), [""])[""]
        shapes = chain.from_iterable(work_out(shapes_of, names).values())
        verdicts = work_out(lambda shape: judge(shape, self._candidate, live), shapes).values()
        return [problem for verdict in verdicts for problem in verdict.new_for_some_value()]

    def _judge_pages(self, pages: Iterable[Page]) -> Iterator[tuple[Page, Troubled]]:
        """The jobs are judged as the candidate will find them."""
        for portion in _in_portions(pages):
            payloads = [raw for page in portion for raw in page.payloads]
            payloads = self.rewriter.rewrite(payloads) if self.rewriter else payloads
            sorts = self._sorter.sort(payloads)
            yield from _by_page(portion, self._alike.problems(payloads, sorts))

    @refused_without_memory
    def _judge_in_full(self, raws: list[bytes]) -> list[Judged]:
        judged = []
        for start in range(0, len(raws), _JOBS_AT_ONCE):
            judged += self._judge_parsed([*map(read_payload, raws[start : start + _JOBS_AT_ONCE])])
        return judged

    def _judge_parsed(self, payloads: list[Payload]) -> list[Judged]:
        judged = []
        self._decrypt([payload for payload in payloads if payload.encrypted is not None])
        self._judge_batches({payload.batch for payload in payloads if payload.batch})
        for payload, verdict in zip(payloads, self._verdicts_on(payloads), strict=True):
            of_batch = self._batches[payload.batch] if payload.batch else []
            by_shape = payload.is_all_shape and not verdict.tests_values
            problems = verdict.problems(payload.objects) + of_batch
            judged.append(Judged(problems, by_shape, payload.signatures))
        if seen := self._timeouts.union(p.timeout for p in payloads if p.timeout is not None):
            self._timeouts = {min(seen), max(seen)}
        return judged

    def _verdicts_on(self, payloads: Sequence[Payload]) -> list[Verdict]:
        self._verify([payload for payload in payloads if payload.signatures])
        if len(self._verdicts) > _MAX_REMEMBERED:
            self._verdicts.clear()
        found = [frozenset(payload.parts) for payload in payloads]
        self._verdicts |= self.rewriter.work_out(self._judge, set(found).difference(self._verdicts))
        return [self._verdicts[shape] for shape in found]

    def _judge(self, shape: Shape) -> Verdict:
        verdict = judge(shape, self._candidate, self._before)
        return verdict if self._doubts else verdict.without_doubts()

    def _decrypt(self, payloads: list[Payload]) -> None:
        for name in self._probes:  # the live release is asked only for what the candidate refuses
            commands = [payload.encrypted or "" for payload in payloads]
            opened = list(zip(payloads, ask.decrypt(self._probes[name], commands), strict=True))
            for payload, plain in opened:
                if plain is not None:
                    read_decrypted(payload, plain, frozenset({name, LIVE}))
            payloads = [payload for payload, plain in opened if plain is None]
        for payload in payloads:
            read_decrypted(payload, None, frozenset())

    def _verify(self, payloads: list[Payload]) -> None:
        for name in self._probes:
            signatures = list({one for payload in payloads for one in payload.signatures})
            valid = dict(zip(signatures, ask.verify(self._probes[name], signatures), strict=True))
            refused = []
            for payload in payloads:
                if not all(valid[signature] for signature in payload.signatures):
                    refused.append(payload)
                elif name == LIVE:
                    payload.parts.add(Sealed("signed", payload.name, frozenset({LIVE})))
            payloads = refused
        for payload in payloads:
            payload.parts.add(Sealed("signed", payload.name, frozenset()))

    def _rename_batches(self, rows: dict[str, bytes]) -> dict[str, bytes]:
        return dict(zip(rows, self.rewriter.rewrite_batches([*rows.values()]), strict=True))

    def _judge_batches(self, ids: set[str]) -> None:
        if len(self._batches) > _MAX_REMEMBERED:
            self._batches.clear()
        new = sorted(ids.difference(self._batches))
        if not new:
            return
        try:
            rows = ask.batch_options(self._probes.get(LIVE, self._probes[CANDIDATE]), new)
            rows = self._renamed_batches(rows)
            batches = [read_batch(rows[id_]) if id_ in rows else Payload() for id_ in new]
        except BootFailed:
            raise
        except ProbeError:
            unread = Payload()
            why = "their table could not be read"
            unread.parts.add(Unreadable("unrenamed batch" if self.rewriter else "batch", why))
            batches = [unread] * len(new)
        for id_, batch, verdict in zip(new, batches, self._verdicts_on(batches), strict=True):
            problems = verdict.problems(batch.objects)
            self._batches[id_] = on_failure_only(problems) if batch.only_on_failure else problems


def _in_portions(pages: Iterable[Page]) -> Iterator[list[Page]]:
    portion: list[Page] = []
    jobs = size = 0
    for page in pages:
        portion.append(page)
        jobs += len(page.payloads) + page.sound
        if jobs >= _JOBS_AT_ONCE or (size := size + sum(map(len, page.payloads))) > _BYTES_AT_ONCE:
            yield portion
            portion, jobs, size = [], 0, 0
    if portion:
        yield portion


def _by_page(pages: list[Page], troubled: Troubled) -> Iterator[tuple[Page, Troubled]]:
    places, start = list(troubled), 0
    for page in pages:
        end = start + len(page.payloads)
        its_own = places[bisect_left(places, start) : bisect_left(places, end)]
        yield page, {at - start: troubled[at] for at in its_own}
        start = end


def _count(tally: Tally, page: Page, troubled: Troubled) -> None:
    tally.add(page.queue, (), len(page.payloads) + page.sound - len(troubled))
    shared = {id(problems): problems for problems in troubled.values()}  # by jobs that are alike
    for key, jobs in Counter(map(id, troubled.values())).items():
        tally.add(page.queue, shared[key], jobs)


@contextmanager
def _probe_errors(doing: str = "answer the audit") -> Iterator[None]:
    """PHP's message is left out, because it may quote a payload."""
    try:
        yield
    except MemoryError:
        raise out_of_memory() from None
    except ProbeError as error:
        raise Refused(
            f"The app could not {doing}: {ask.reason(str(error))}.",
            fix="Check that `php artisan queue:failed` runs in both releases.",
        ) from None
