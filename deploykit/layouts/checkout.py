"""A site that is one git checkout, whose versions are commits and not releases."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from shlex import join

from msgspec.structs import replace

from deploykit.errors import HostLost, Refused
from deploykit.events import Notice
from deploykit.fleet.hosts import Host
from deploykit.fleet.records import Actor, RunRecord
from deploykit.fleet.site import Site
from deploykit.layouts.layout import Layout
from deploykit.releases import in_place
from deploykit.releases.paths import IN_PLACE, Release
from deploykit.shell import Script


class OneCheckout(Layout):
    overwrites = True
    finishing = "Staging the files"

    @staticmethod
    def fits(host: Host) -> bool:
        return host.paths.in_place

    def adapt_playbook(self) -> None:
        fleet, playbook = self.fleet, self.fleet.playbook
        if playbook.artifact:
            raise Refused("An artifact cannot be deployed in place.", fix=in_place.USE_RELEASES)
        if playbook.subdirectory:
            raise Refused(
                "A `subdirectory` cannot be deployed in place.", fix=in_place.USE_RELEASES
            )
        if playbook.queue.let_finish:
            fleet.emit(Notice("No job is left to finish: in place, its files would change."))
            fleet.playbook = replace(playbook, queue=replace(playbook.queue, let_finish=()))

    def next_name(self, listings: Sequence[str]) -> str:
        return IN_PLACE

    def prepare(self, host: Host, release: Release) -> Script:
        return in_place.prepare(host.paths, release, host.spec, self.fleet.playbook)

    def finish(self, host: Host, release: Release, users: Sequence[str], new_env: bool) -> Script:
        return in_place.finish(host.paths, release, host.spec.php)

    def discard(self, host: Host, release: Release) -> Script:
        return in_place.discard(host.paths, release)

    def switch(self, site: Site, release: Release, actor: Actor) -> Script:
        paths, php = site.host.paths, site.host.spec.php
        return in_place.update(paths, release, php, action=actor.action, run_id=actor.id)

    def title(self, release: Release) -> str:
        return f"commit {release.commit[:10]}"

    def report(self, run_id: str) -> None:
        def report(host: Host) -> None:
            folder = in_place.kept(host.paths, run_id)
            with suppress(HostLost):
                if host.agent.run(Script(join(["test", "-d", folder]))).status == 0:
                    text = (
                        f"files that were edited on the host were replaced. Copies are in {folder}."
                    )
                    self.fleet.emit(Notice(f"On {host.name}: {text}"))

        self.fleet.each(report)

    def pruning(self) -> None:
        return None

    def is_of(self, record: RunRecord, release: Release) -> bool:
        return record.commit == release.commit

    def was_live(self, site: Site) -> str:
        return commit_on(site.host)[:12]

    def earlier(self, wanted: str | None) -> str:
        return wanted or self._previous_commit()

    def refresh(self, release: Release) -> None:
        """Each is built anew."""

    def rightful(self, committed: RunRecord) -> Release:
        heads = sorted((it.survey.releases[0] for it in self.fleet.hosts), key=lambda it: it.built)
        if any(it.commit == committed.commit or it.built <= committed.at for it in heads):
            return Release(IN_PLACE, committed.commit)
        return Release(IN_PLACE, heads[-1].commit or "")

    def differences(self, site: Site, release: Release) -> Iterator[str]:
        if (commit := commit_on(site.host)) != release.commit:
            yield f"update {site.name} from commit {commit[:10]} to {release.commit[:10]}"

    def must_build(self, site: Site, release: Release) -> bool:
        return True

    def has_impostor(self, site: Site, release: Release) -> bool:
        return False

    def _previous_commit(self) -> str:
        ran = self.fleet.each(lambda host: host.agent.run(in_place.read_history(host.paths)))
        found, *others = {in_place.previous_commit(it.output) for it in ran}
        if found is None or others:
            raise Refused(
                "git's reflog on the hosts does not show one earlier commit to roll back to.",
                fix="Name one: `deploykit rollback --to COMMIT`.",
            )
        return found


def commit_on(host: Host) -> str:
    return host.survey.releases[0].commit or ""
