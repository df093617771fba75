"""Runs `deploykit audit` as a user would, and holds its answer to a worker's verdict."""

import json
import re
import sysconfig
from pathlib import Path
from typing import NamedTuple

from tests.conformance.apps import queued

DEPLOYKIT = Path(sysconfig.get_path("scripts")) / "deploykit"
SAFE, BLOCKED = 0, 3


class AuditFailed(Exception):
    """The command gave no verdict, or one that contradicts itself."""


class Answer(NamedTuple):
    jobs: int
    findings: list[dict]

    @property
    def blocking(self):
        return [finding for finding in self.findings if finding["severity"] != "warning"]


def audit(case, php, valkey):
    with queued(case, php, valkey) as apps:
        return audit_apps(apps)


def audit_apps(apps):
    arguments = ("audit", "--live", apps.before, "--candidate", apps.after, "--json")
    done = apps.run(DEPLOYKIT, *arguments, cwd=apps.folder)
    if done.returncode not in (SAFE, BLOCKED):
        raise AuditFailed(f"exit {done.returncode}: {(done.stderr + done.stdout)[-1500:]}")
    report = json.loads(done.stdout)
    answer = Answer(report["jobs"], report["findings"])
    expected = (BLOCKED, "blocked") if answer.blocking else (SAFE, "safe")
    if (done.returncode, report["verdict"]) != expected or not answer.jobs:
        raise AuditFailed(f"exit {done.returncode} with {done.stdout}")
    return answer


def disagreement(case, outcome, answer):
    """How the audit is wrong about a case, if it is."""
    if not outcome.harmful:
        return "fine blocked" if answer.blocking and case.decidable else None
    if not answer.blocking:
        return "harmful passed"
    if case.culprit and not any(names(finding, case.culprit) for finding in answer.blocking):
        return "culprit not named"
    return None


def names(finding, culprit):
    return any(_names(finding, choice) for choice in culprit.split(" or "))


def _names(finding, culprit):
    """A rename has two property names, and `property` holds one, so the sentence counts too."""
    class_name, _, property_name = culprit.partition("::$")
    if finding["class"] != class_name:
        return False
    mentioned = [finding["property"], *re.findall(r"\$(\w+)", finding["problem"])]
    return not property_name or property_name in mentioned


def describe(case, outcome, answer):
    """Both sides of a disagreement, in a few lines."""
    lines = [f"{case.name}: {case.title}", f"  worker: {outcome.verdict} {outcome.observed or ''}"]
    if case.culprit:
        lines.append(f"  culprit: {case.culprit}")
    for finding in answer.findings:
        where = "::$".join(filter(None, (finding["class"], finding["property"])))
        lines.append(f"  {finding['severity']} {finding['rule']} {where}: {finding['problem']}")
    return "\n".join(lines)
