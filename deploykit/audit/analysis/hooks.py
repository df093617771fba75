"""What a `Queue::before` or `Queue::after` hook asks of a job that it unserializes for itself.

A hook may be registered anywhere, or only in a worker. So every function is followed in a file
that looks as if it had one, and whatever it unserializes is taken for the job.
"""

import re

from deploykit.audit.analysis.callbacks import run_arguments
from deploykit.audit.analysis.calls import Calls
from deploykit.audit.analysis.flow import Call, Frame, Settled
from deploykit.audit.analysis.heap import NONE, Thing, Things
from deploykit.audit.analysis.trace import Path
from deploykit.audit.classes.code import ClassFacts, Method
from deploykit.audit.payloads.problems import short
from deploykit.php import tree
from deploykit.php.source import Source

_UNSERIALIZES = r"\bunserialize\("
_SIGNS = (rb"""['".]command['"]""", rb"Queue::(before|after)\b|\bJobProcess(ing|ed)\b")


def run_hooks(job: ClassFacts, calls: Calls, settled: Settled) -> None:
    files = {} if job.vendor else calls.heap.sources_with(_UNSERIALIZES)
    for file, source in files.items():
        if all(re.search(sign, source.text) for sign in _SIGNS) and _may_concern(job, source):
            hooks = _Hooks(job, calls, source)
            for name, function in source.functions:
                path, method = Path(certain=False, vague=True), Method(name, "", file=file)
                hooks.run_closure(function, NONE, Frame(settled, path, method=method))


def _may_concern(job: ClassFacts, source: Source) -> bool:
    """Not if it picks its jobs by a trait, and names nothing that this one is or uses."""
    names = map(short, (job.name, *job.parents, *job.interfaces, *job.traits))
    return b"class_uses" not in source.text or any(it.encode() in source.text for it in names)


class _Hooks(Calls):
    def __init__(self, job: ClassFacts, calls: Calls, source: Source) -> None:
        super().__init__(calls.heap, frozenset({job.name}))
        self.trace = calls.trace
        self._job, self._held = job, frozenset({Thing(job.name, True)})
        self._helpers = dict(source.functions)  # less those that are running

    def call(self, node: Call, frame: Frame) -> Things:
        match node:
            case tree.FunctionCall("unserialize"):
                return self._held
            case tree.MethodCall(tree.THIS, str() as name) | tree.StaticCall(
                "self" | "static", str() as name
            ) if frame.this is None and name in self._helpers:
                given = run_arguments(self, node, NONE, frame)
                helper = self._helpers.pop(name)
                inner = Frame(frame.settled, frame.path, method=frame.method)
                self.bind(helper, given, inner, node.arguments)
                self.run(helper.body, inner)
                self._helpers[name] = helper
                return inner.returned
        return super().call(node, frame)

    def test(self, node: tree.Node, frame: Frame) -> tuple[Settled, Settled]:
        if self._is_for_other_jobs(node, frame):
            return None, frame.settled
        return super().test(node, frame)

    def escape(self, things: Things, frame: Frame) -> None:
        """A hook serves every job, so a package that it calls knows nothing of this one."""

    def dump(self, things: Things, frame: Frame, line: int = 0) -> Things:
        """What it logs of a job does not change what the job does."""
        return NONE

    def _is_for_other_jobs(self, test: tree.Node, frame: Frame) -> bool:
        match test:
            case tree.NotNull(value, str() as name) if "\\" in name:
                holds = self._job.is_a(name)
            case tree.FunctionCall(
                "property_exists" | "method_exists" as asks,
                (tree.Argument(value), tree.Argument(tree.Text(name))),
            ):
                find = self._job.property if asks == "property_exists" else self._job.method
                holds = find(name) is not None
            case _:
                return False
        is_job = isinstance(value, tree.Variable) and self.peek(value, frame) == self._held
        return is_job and not holds
