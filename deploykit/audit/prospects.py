"""Whether parked jobs could run now, in words."""

import shlex
from dataclasses import dataclass

from deploykit.spelling import count, span


@dataclass(kw_only=True)
class Prospects:
    """Of the parked jobs of one class and queue. Those in neither count were not judged."""

    class_name: str
    queue: str
    jobs: int
    age: int = 0  # of the oldest, in seconds
    runnable: int = 0
    stuck: int = 0
    reason: str = ""  # why the first of the stuck cannot run

    @property
    def problem(self) -> str:
        one, unjudged = self.jobs == 1, self.jobs - self.runnable - self.stuck
        since = f" for {span(self.age)}" if self.age else ""
        verdicts = [
            (self.runnable, "can run now."),
            (unjudged, "could not be checked just now."),
            (self.stuck, f"cannot run yet: {self.reason}"),
        ]
        whole = "It" if one else "They"
        told = (f"{whole if n == self.jobs else f'{n:,}'} {text}" for n, text in verdicts if n)
        jobs = f"{count(self.jobs, f'{self.class_name} job')} from {self.queue}"
        return f"{jobs} {'has' if one else 'have'} been parked{since}. {' '.join(told)}"

    @property
    def fix(self) -> str:
        retry = f"`deploykit retry --parked --class {shlex.quote(self.class_name)}`"
        if self.stuck == self.jobs:
            return f"Deploy a release that can run such jobs, then run {retry}."
        return f"Run {retry} to queue those that can run."
