"""Posting a run's outcome to `notify.url`, in one body that Slack and Discord both accept."""

import json
import re
from dataclasses import dataclass

from deploykit.agent import steps
from deploykit.agent.steps import Step
from deploykit.errors import DeploykitError
from deploykit.events import Emit, Notice
from deploykit.fleet.records import Actor, ci_link
from deploykit.masking import Mask
from deploykit.playbook import Playbook
from deploykit.releases.paths import Release

SECONDS = 5
_HEADERS = {"Content-Type": "application/json", "User-Agent": "deploykit"}
_LONGEST_PART, _LONGEST = 400, 1700  # Discord takes 2,000 characters


@dataclass
class Notifier:
    playbook: Playbook
    actor: Actor
    mask: Mask
    release: Release | None = None

    def post(self, error: DeploykitError | None, emit: Emit) -> None:
        """A failure is said, and changes no outcome."""
        url, problem = self.playbook.notify.url, self.playbook.notify.problem
        if problem := _send(url, self._body(error)) if url else problem:
            emit(Notice(f"The notification was not sent: {problem}"))

    def from_a_host(self, host: str, error: DeploykitError | None) -> list[Step]:
        """For one that has lost this machine."""
        if not (url := self.playbook.notify.url):
            return []
        body = self._body(error, f"Sent by {host}, which went on without the deploying machine.")
        header = [f"{name}: {value}" for name, value in _HEADERS.items()]
        post = steps.fetch(
            url, SECONDS, method="POST", header=header, content=body, follow_location=0
        )
        return [steps.within(SECONDS, post)]

    def _body(self, error: DeploykitError | None, *more: str) -> str:
        actor, release = self.actor, self.release
        how = error.exit_code.headline if error else "Done"
        lines = [f"{self.playbook.file.stem}: {actor.action} by {actor.who}: {how}"]
        if release:
            lines.append(f"Release {release.name}, {release.commit[:10]} {release.subject}".strip())
        if error:
            lines += [f"Cause: {error.cause}", f"State: {error.state}", f"To do: {error.fix}"]
        lines += [*more, f"Run {actor.id}"]
        return message("\n".join(_shortened(self.mask(line)) for line in lines), ci_link())


def message(text: str, link: str | None) -> str:
    """In a code block, since a commit's subject must not mention anybody or pose as a link."""
    block = text.replace("`", "'")[:_LONGEST]
    for_slack = block.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    footer = f"\n<{link}>" if link and re.fullmatch(r"https?://[^\s<>|`]{1,250}", link) else ""
    body = {
        "text": f"```{for_slack}```{footer}",
        "content": f"```\n{block}\n```{footer}",
        "allowed_mentions": {"parse": []},
    }
    return json.dumps(body)


def _shortened(line: str) -> str:
    return line if len(line) <= _LONGEST_PART else f"{line[:_LONGEST_PART]}..."


def _send(url: str, body: str) -> str | None:
    """What went wrong. It never quotes the URL, which is a secret."""
    from http.client import HTTPException
    from urllib import error, request

    import tenacity

    def is_busy(problem: BaseException) -> bool:
        return isinstance(problem, error.HTTPError) and problem.code in (429, 502, 503)

    class NoRedirects(request.HTTPRedirectHandler):
        def redirect_request(self, *_: object) -> None:
            """One would turn the POST into a GET, and pass for a success."""

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_busy),
        stop=tenacity.stop_after_attempt(3),
        wait=tenacity.wait_fixed(1),
        reraise=True,
    )
    try:
        post = request.Request(url, body.encode(), _HEADERS)
        retrying(request.build_opener(NoRedirects).open, post, timeout=SECONDS).close()
    except error.HTTPError as refusal:
        return f"the server answered {refusal.code}. Check `notify.url`."
    except (OSError, HTTPException, ValueError) as problem:
        reason = getattr(problem, "reason", problem)
        return f"{getattr(reason, 'strerror', None) or type(reason).__name__}. Check `notify.url`."
    return None
