"""Two booted releases and the live one's queues: what `audit` and `fix` work on."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from deploykit.agent.client import Agent
from deploykit.app.client import App
from deploykit.app.searches import Files
from deploykit.audit.classes.code import Code
from deploykit.audit.payloads.problems import Problem
from deploykit.audit.payloads.shapes import Shape
from deploykit.audit.shims import MARK, Needs, Shim, unneeded
from deploykit.audit.unmatched import allowed_in_vain
from deploykit.audit.verdicts import Verdict
from deploykit.backlog.audit import Audit
from deploykit.backlog.skim import Skim
from deploykit.events import Emit, Notice, step
from deploykit.findings import Report
from deploykit.queues.store import QueueReader
from deploykit.queues.stores import not_read
from deploykit.renames.table import RenameTable
from deploykit.spelling import count


@dataclass
class Rig:
    agent: Agent
    live: App | None
    candidate: App
    folder: str  # the candidate's, where the agent runs
    readers: Sequence[QueueReader]
    skim: Skim | None = None

    def audit(
        self, *, renames: RenameTable, allow: Collection[str], failed: bool, emit: Emit
    ) -> Report:
        with step(emit, "audit") as auditing:
            shims = _shims(self.candidate) if self.live and not not_read(self.readers) else []
            needs = Needs(shim.subject for shim in shims)
            audit = OpenAudit(
                needs if shims else None,
                live=self.live,
                candidate=self.candidate,
                readers=self.readers,
                emit=emit,
                allow=allow,
                renames=renames,
                skim=self.skim,
            )
            report = audit.run()
            auditing.detail = f"{count(report.jobs, 'job')} read"
            report = audit.judge_failed() if failed else report
            of_failed = report.failed.findings if report.failed else ()
            for text in allowed_in_vain(allow, [*report.findings, *of_failed]):
                emit(Notice(text))
            if not (shims and self.live):
                return report
            # A release without the shim may still be queueing jobs that need it.
            released = {shim.subject for shim in _shims(self.live)}
            code = audit.codes[1]
            needed = audit.rewriter.work_out(lambda it: needs.include(it, code), released)
            spare = (unneeded(shim) for shim in shims if not needed.get(shim.subject, True))
            return replace(report, findings=(*report.findings, *spare))


class OpenAudit(Audit):
    """Shows what it learns of the code, and tells `needs` what the jobs hold."""

    def __init__(self, needs: Needs | None = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._needs = needs

    @property
    def codes(self) -> tuple[Code | None, Code]:
        return self._before, self._candidate

    @property
    def possible(self) -> list[Problem]:
        """Once it has run: the problems of jobs that the live release can queue."""
        return list(self._possible or ())

    def _judge(self, shape: Shape) -> Verdict:
        tests = self._needs.add(shape) if self._needs else []
        return super()._judge(shape).watching(tests)


def _shims(probe: App) -> list[Shim]:
    lines = Files(probe).matches(MARK)
    return [Shim(it, file, line) for file, line, text in lines for it in re.findall(MARK, text)]
