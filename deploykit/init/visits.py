"""A connection to a host, over which plain shell scripts run."""

from dataclasses import dataclass

from deploykit.errors import HostLost, Refused
from deploykit.fleet.hosts import in_parallel
from deploykit.init import looking
from deploykit.init.apps import App, parse_apps
from deploykit.init.origins import Refs, parse_refs
from deploykit.init.servers import Seen
from deploykit.releases.failures import explain
from deploykit.releases.paths import SitePaths
from deploykit.releases.replies import assignments, last_lines, said
from deploykit.releases.survey import not_switchable, parse_survey, survey
from deploykit.shell import Ran, Script, logged_in
from deploykit.transport import Transport, in_thread

ANSWER_SECONDS = 90
_END = "@deploykit-status "


@dataclass(frozen=True)
class Visit:
    host: str
    transport: Transport

    def apps(self, path: str | None) -> list[App]:
        return parse_apps(self._run(looking.find_apps(path)).output)

    def look(self, path: str) -> Seen:
        described, surveyed = in_parallel(
            self._run, [looking.describe(path), survey(SitePaths(path))]
        )
        try:
            found = parse_survey(surveyed.output)
        except Refused as refusal:
            refusal.cause = f"On {self.host}: {refusal.cause}"
            raise
        if found.image:
            raise not_switchable(self.host, path)
        return Seen(described.output, found)

    def has_program(self, name: str) -> bool:
        return any(said(self._run(looking.find_program(name)).output, "found"))

    def refs(self, path: str, url: str) -> Refs | Refused:
        """The repository's branches, or why this host cannot read it."""
        ran = self._run(looking.list_refs(path, url))
        for (listing,) in said(ran.output, "refs"):
            return parse_refs(listing)
        fix = "Check `repository` in the playbook, and that the host can reach it."
        return explain(ran, host=self.host, doing="Reading the repository", fix=fix, state="")

    def _run(self, script: Script) -> Ran:
        exports = "".join(f"export {assignments(**{k: v})}" for k, v in script.env.items())
        text = f"(set -e\n{exports}{script.text}\n) < /dev/null 2>&1; echo '{_END}'$?; exit\n"
        errors = ""
        try:
            pipe = self.transport.spawn(logged_in(["sh", "-s"]))
            try:
                pipe.send(text.encode(errors="surrogateescape"))
                reading = in_thread(b"".join, iter(pipe.receive, b""))
                answer = reading.result(ANSWER_SECONDS).decode(errors="replace")
            finally:
                errors = pipe.errors()
                pipe.close()
        except OSError:  # a timeout is one
            answer = ""
        output, ended, status = answer.rpartition(_END)
        if not ended:
            raise HostLost(
                f"{self.host} let deploykit log in, but its shell gave no answer.",
                fix="Check that the SSH user has a shell, and that its profile waits for nothing.",
                output=last_lines(answer + errors),
            )
        return Ran(int(status.split()[0]), output)
