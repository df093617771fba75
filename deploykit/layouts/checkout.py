"""What differs for a site that is one checkout, whose versions are commits and not releases."""

from contextlib import suppress
from shlex import join

from msgspec.structs import replace

from deploykit.errors import HostLost, Refused
from deploykit.events import Notice
from deploykit.fleet.hosts import Fleet, Host
from deploykit.fleet.records import RunRecord
from deploykit.releases import in_place
from deploykit.releases.paths import IN_PLACE, Release
from deploykit.shell import Script


def is_in_place(fleet: Fleet) -> bool:
    """Refuses a fleet that mixes the two kinds of site."""
    checkouts = [host.name for host in fleet.hosts if host.paths.in_place]
    others = [host.name for host in fleet.hosts if not host.paths.in_place]
    if checkouts and others:
        raise Refused(
            f"The site is one checkout on {checkouts[0]}, and not on {others[0]}.",
            fix=f"Clone it on {others[0]} too. Or, on {checkouts[0]}: {in_place.USE_RELEASES}",
        )
    return bool(checkouts)


def adapt_playbook(fleet: Fleet) -> None:
    playbook = fleet.playbook
    if playbook.artifact:
        raise Refused("An artifact cannot be deployed in place.", fix=in_place.USE_RELEASES)
    if playbook.queue.let_finish:
        fleet.emit(Notice("`let_finish` does not apply: in place, a job's files would change."))
        fleet.playbook = replace(playbook, queue=replace(playbook.queue, let_finish=()))


def commit_on(host: Host) -> str:
    return host.survey.releases[0].commit or ""


def previous_commit(fleet: Fleet) -> str:
    histories = fleet.each(lambda host: host.agent.run(in_place.read_history(host.paths)).output)
    found, *others = {in_place.previous_commit(output) for output in histories}
    if found is None or others:
        raise Refused(
            "git's reflog on the hosts does not show one earlier commit to roll back to.",
            fix="Name one: `deploykit rollback --to COMMIT`.",
        )
    return found


def rightful_release(fleet: Fleet, committed: RunRecord) -> Release:
    """That of the last deploy that committed, unless another tool has moved every host since."""
    heads = sorted((host.survey.releases[0] for host in fleet.hosts), key=lambda head: head.built)
    if any(it.commit == committed.commit or it.built <= committed.at for it in heads):
        return Release(IN_PLACE, committed.commit)
    return Release(IN_PLACE, heads[-1].commit or "")


def report_kept_files(fleet: Fleet, run_id: str) -> None:
    def report(host: Host) -> None:
        folder = in_place.kept(host.paths, run_id)
        with suppress(HostLost):
            if host.agent.run(Script(join(["test", "-d", folder]))).status == 0:
                text = f"files that were edited on the host were replaced. Copies are in {folder}."
                fleet.emit(Notice(f"On {host.name}: {text}"))

    fleet.each(report)
