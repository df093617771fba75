"""Noticing that the commit to deploy is one that was rolled back."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from deploykit.agent import steps
from deploykit.agent.client import ran
from deploykit.agent.record import COMMIT
from deploykit.errors import Refused
from deploykit.events import Notice
from deploykit.fleet.hosts import Fleet
from deploykit.fleet.records import RunRecord, parse_records, read_recent
from deploykit.releases.paths import Release
from deploykit.releases.survey import Survey, release_number

Confirm = Callable[[str], bool]


def vetting(fleet: Fleet, confirm: Confirm | None) -> Callable[[Release], None]:
    """Asks the hosts now, so that they have answered by the time the commit is known."""
    asked = {host: host.agent.send(steps.run(read_recent(host.paths))) for host in fleet.hosts}

    def vet(release: Release) -> None:
        for host, reply in asked.items() if release.commit else ():
            how = rolled_back(release.commit, parse_records(ran(reply).output), host.survey)
            if how is None:
                continue
            fact = f"Commit {release.commit[:10]} was rolled back{how}."
            if confirm is None:
                fleet.emit(Notice(f"{fact} This deploys it again."))
            elif not confirm(f"{fact} Deploy it again?"):
                raise Refused(
                    f"{fact} Deploying it again was not confirmed.",
                    fix="Push a fix and deploy that, or pass --yes to deploy this commit.",
                )
            return

    return vet


def rolled_back(commit: str, records: Sequence[RunRecord], survey: Survey) -> str | None:
    """When and by whom, unless it never was or has been live since. `records` are newest first."""
    commits = {it.name: it.commit for it in survey.releases}
    if commits.get(survey.current or "") == commit:
        return None
    switches = [it for it in records if it.verdict == COMMIT]
    for at, run in enumerate(switches):
        if run.commit == commit:
            return None
        if run.action != "rollback" or _went_forward(run):
            continue
        brought = next((it for it in switches[at + 1 :] if it.release == run.previous), None)
        if (brought.commit if brought else commits.get(run.previous or "")) == commit:
            when = f" on {datetime.fromtimestamp(run.began, UTC):%Y-%m-%d at %H:%M} UTC"
            # Version 0.3.0 has no `undoes`, but such a deploy ends after its rollback has begun.
            if run.undoes or (brought and brought.at > run.began):
                return f" automatically{when}, because it did not work"
            return f" by {run.who}{when}" if run.who else when
    # Records run out, and Deployer keeps none of ours. Both leave a mark in the release.
    alike = [it for it in survey.releases if it.commit == commit and it.ever_live]
    return "" if alike and alike[-1].bad else None


def _went_forward(run: RunRecord) -> bool:
    """`rollback --to` a later release finds no fault with the one that it leaves."""
    return (release_number(run.release) or 0) > (release_number(run.previous or "") or float("inf"))
