"""Rules for what has to hold before a worker gets as far as the job's own code."""

from collections.abc import Iterator

from deploykit.audit.payloads.problems import UNTIL_RUN, Problem
from deploykit.audit.payloads.shapes import Sealed, Setting, Unreadable
from deploykit.audit.rules.context import RuleContext
from deploykit.findings import Severity


def application_key(sealed: Sealed, context: RuleContext) -> Iterator[Problem]:
    if context.code.name in sealed.opens_on:
        return
    if sealed.kind == "encrypted":
        yield Problem(
            "undecryptable-job",
            Severity.BREAKS,
            sealed.name,
            "These jobs are neither plain PHP objects nor encrypted with a key of this release.",
            f"If APP_KEY changed, list the old key in APP_PREVIOUS_KEYS {UNTIL_RUN}.",
        )
    else:
        yield Problem(
            "closure-signature",
            Severity.BREAKS,
            sealed.name,
            "These jobs carry closures that were not signed with this release's APP_KEY.",
            f"Keep the old APP_KEY {UNTIL_RUN}; APP_PREVIOUS_KEYS does not cover closures.",
        )


def missing_setting(setting: Setting, context: RuleContext) -> Iterator[Problem]:
    app = context.code.app()
    known = app.mailers if setting.kind == "mailer" else (*app.queues, "null")
    if setting.value not in known:
        yield Problem(
            "missing-connection",
            Severity.BREAKS,
            setting.name,
            f"Waiting jobs use the {setting.kind} '{setting.value}', which is not configured.",
            f"Keep '{setting.value}' in the configuration {UNTIL_RUN}.",
            subject=setting.value,
            certain=False,  # an app may add to its configuration as it runs
        )


def unreadable(part: Unreadable, context: RuleContext) -> Iterator[Problem]:
    if context.code is context.live:
        return  # that we cannot read it does not show that the live release cannot
    if part.kind == "too large":
        # A worker may well run it, and nothing is known of how.
        rule, severity = "oversized-payload", Severity.UNKNOWN
        problem = f"A payload was not judged: {part.reason}."
        fix = f"Let it run on the live release first, or pass --allow '{part.name or rule}'."
    elif part.kind == "batch":
        rule, severity = "unread-batch", Severity.WARNING
        problem = f"The callbacks of these jobs' batches were not judged: {part.reason}."
        fix = "Check that the classes which those callbacks use are still there."
    elif part.kind == "unrenamed batch":
        rule, severity = "unread-batch", Severity.UNKNOWN
        problem = f"[renames] cannot reach the callbacks of these jobs' batches: {part.reason}."
        fix = f"Let the batches finish. If no callback uses a renamed name, pass --allow {rule}."
    else:
        rule, severity = "malformed-payload", Severity.WARNING
        problem = f"No release can run this payload: {part.reason}."
        fix = "Remove it from the queue, and find out what wrote it."
    yield Problem(rule, severity, part.name, problem, fix, subject=part.reason)
