"""Where repairs are tried: a copy of the candidate, audited against one reading of the queues."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache
from secrets import token_hex
from shlex import quote
from typing import IO

import msgspec

from deploykit.agent import steps
from deploykit.agent.client import StepFailed
from deploykit.app.client import ProbeError
from deploykit.app.questions import about_release
from deploykit.app.searches import Files
from deploykit.audit.rules.ways import REPAIRABLE
from deploykit.backlog.audit import CANDIDATE
from deploykit.errors import Refused
from deploykit.facts import Page
from deploykit.findings import Finding, Report
from deploykit.queues.opaque import OpaqueReader
from deploykit.queues.store import QueueReader
from deploykit.renames.table import RenameTable
from deploykit.repairs import choosing
from deploykit.repairs.context import RepairContext, Side, Wishes
from deploykit.repairs.draft import CannotRepair, Draft
from deploykit.repairs.lines import read_lines
from deploykit.shell import Script
from deploykit.workflows.auditing.rig import OpenAudit, Rig

Job = bytes | str  # a payload, or the class of jobs that may be waiting unseen or may yet come
Harm = dict[Job, tuple[Finding, ...]]  # for the jobs that have any


class Bench:
    """`twin` gives the folder that may be edited. It is not asked until something is.

    `spool` is an empty file, in which the jobs are kept between audits.
    """

    def __init__(
        self,
        rig: Rig,
        twin: Callable[[], str],
        spool: IO[bytes],
        wishes: Wishes,
        renames: Mapping[str, str],
        allow: Collection[str],
    ) -> None:
        assert rig.live is not None
        self._rig, self._twin, self._wishes = rig, cache(twin), wishes
        self._renames, self._allow = renames, allow
        self._readers = [
            it if isinstance(it, OpaqueReader) else Replay(it, spool) for it in rig.readers
        ]
        self._probe, self._placed = rig.candidate, dict[str, bytes]()
        self._live_files, self._files = Files(rig.live), Files(rig.candidate)
        self._audit = self._open(renames)

    def place(self, draft: Draft) -> None:
        """Raises CannotRepair if the app then does not boot."""
        files = dict(draft.files)
        playbook = files.pop(self._wishes.playbook or "", None)
        if files != self._placed:
            undone = {path: draft.original(path) for path in self._placed}
            self._write(dict((undone | files).items() - self._placed.items()))
            self._placed = files
            self._probe = self._rig.agent.boot(CANDIDATE, self._twin())
            self._files = Files(self._probe)
        self._audit = self._open(read_lines(playbook) if playbook else self._renames)
        try:
            self._probe.answer(about_release.ready())
        except ProbeError:
            raise CannotRepair("With the repair that was tried, the app did not boot.") from None

    def audit(self) -> tuple[Report, Harm]:
        """Once for each `place`."""
        harm: Harm = {}

        def note(queue: str, payload: bytes, findings: tuple[Finding, ...]) -> None:
            if blocking := tuple(filter(Finding.blocks, findings)):
                harm[payload] = blocking

        report = self._audit.run(note)
        for finding in report.findings:
            wanted = finding.blocks() or (self._wishes.possible and finding.rule in REPAIRABLE)
            if wanted and not finding.count and finding.class_name:
                harm[finding.class_name] = (*harm.get(finding.class_name, ()), finding)
        return report, harm

    def repair(
        self, finding: Finding, among: Collection[Finding], draft: Draft
    ) -> str | CannotRepair:
        live, candidate = self._audit.codes
        assert live is not None
        releases = Side(live, self._live_files), Side(candidate, self._files)
        shop = RepairContext(*releases, draft, self._wishes, among)
        done = self._audit.rewriter.work_out(lambda it: choosing.repair(it, shop), [finding])
        return done[finding]

    def _write(self, files: Mapping[str, bytes | None]) -> None:
        plan = [it for path, text in files.items() for it in _replacing(path, text, self._twin())]
        try:
            self._rig.agent.send(*plan).result()
        except StepFailed as error:
            raise Refused(
                "A repair could not be written to the copy in which it is tried.",
                fix="Check that the disk has room.",
                output=str(error),
            ) from None

    def _open(self, renames: Mapping[str, str]) -> OpenAudit:
        return OpenAudit(
            live=self._rig.live,
            candidate=self._probe,
            readers=self._readers,
            emit=lambda _: None,
            allow=self._allow,
            renames=RenameTable.parse(renames),
        )


class Replay:
    """The same jobs for every audit, although workers go on taking them."""

    def __init__(self, reader: QueueReader, spool: IO[bytes]) -> None:
        self.names, self._spool = reader.names, spool
        self._places = [self._keep(page) for page in reader.unread()]

    def unread(self, sieve: object = None) -> Iterator[Page]:
        for start, size in self._places:
            self._spool.seek(start)
            yield msgspec.msgpack.decode(self._spool.read(size), type=Page)

    def _keep(self, page: Page) -> tuple[int, int]:
        try:
            start = self._spool.tell()
            size = self._spool.write(msgspec.msgpack.encode(page))
            self._spool.flush()
        except OSError as error:
            with suppress(OSError):  # closing tries the same write again
                self._spool.close()
            raise Refused(
                f"The waiting jobs could not be kept in a temporary file: {error.strerror}.",
                fix="Make room, or set TMPDIR to a folder that has some.",
            ) from None
        return start, size


def _replacing(path: str, text: bytes | None, folder: str) -> Iterator[steps.Step]:
    """A script has a limit of size, so the text goes ahead. The old file may be a link out."""
    file, sent = quote(f"./{path}"), f".deploykit-{token_hex(8)}"
    script = f"rm -f {file}"
    if text is not None:
        yield steps.receive(f"{folder}/{sent}", text)
        script += f'; mkdir -p "$(dirname {file})"; mv {sent} {file}'
    yield steps.run(Script(script, cwd=folder), check=True)
