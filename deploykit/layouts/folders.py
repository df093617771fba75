"""A site with a folder for each release, and a link, `current`, to the live one."""

import shlex
from collections.abc import Iterator, Sequence

from deploykit.errors import Refused
from deploykit.events import step
from deploykit.fleet.hosts import Host
from deploykit.fleet.records import Actor, RunRecord
from deploykit.fleet.site import Site
from deploykit.layouts.layout import Layout
from deploykit.layouts.prune import Pruning
from deploykit.releases import building, scripts
from deploykit.releases.deployer import log_release
from deploykit.releases.git import next_name
from deploykit.releases.paths import BAD_RELEASE, Release
from deploykit.releases.replies import last_lines
from deploykit.releases.scripts import refresh_caches
from deploykit.releases.survey import Survey
from deploykit.shell import Script


class ReleaseFolders(Layout):
    overwrites = False
    finishing = "Setting permissions"

    @staticmethod
    def fits(host: Host) -> bool:
        return not host.paths.in_place

    def adapt_playbook(self) -> None:
        """Everything works here."""

    def next_name(self, listings: Sequence[str]) -> str:
        return next_name(list(listings))

    def prepare(self, host: Host, release: Release) -> Script:
        return building.prepare(host.paths, release, host.spec, self.fleet.playbook)

    def finish(self, host: Host, release: Release, users: Sequence[str], new_env: bool) -> Script:
        return building.finish(host.paths, release, self.fleet.playbook, users, new_env=new_env)

    def discard(self, host: Host, release: Release) -> Script:
        return scripts.discard(host.paths, release)

    def switch(self, site: Site, release: Release, actor: Actor) -> Script:
        paths = site.host.paths
        logged = log_release(paths, release.name, user=actor.who, target=release.commit)
        text = scripts.switch(paths, release).text + logged.text
        if actor.action == "rollback" and site.live not in (None, release.name):
            bad = shlex.quote(f"{paths.release(str(site.live))}/{BAD_RELEASE}")
            good = shlex.quote(f"{paths.release(release.name)}/{BAD_RELEASE}")
            text += f"\ntouch {bad} || :\nrm -f {good} || :\n"
        return Script(text)

    def title(self, release: Release) -> str:
        return f"release {release.name}"

    def report(self, run_id: str) -> None:
        """A switch overwrites nothing."""

    def pruning(self) -> Pruning:
        return Pruning(self.fleet)

    def is_of(self, record: RunRecord, release: Release) -> bool:
        return record.release == release.name

    def was_live(self, site: Site) -> str:
        return str(site.live)

    def earlier(self, wanted: str | None) -> Release:
        return choose({host.name: host.survey for host in self.fleet.hosts}, wanted)

    def refresh(self, release: Release) -> None:
        """A live one is left alone."""
        fleet = self.fleet
        with step(fleet.emit, "config") as refreshing:
            hosts = [host for host in fleet.hosts if host.survey.current != release.name]
            runs = fleet.each(lambda h: h.run(refresh_caches(h.paths, release, h.spec.php)), hosts)
            for host, ran in zip(hosts, runs, strict=True):
                if ran.status:
                    raise Refused(
                        f"On {host.name}, release {release.name} could not rebuild its config "
                        "cache.",
                        fix="Correct what the output shows, or choose another release.",
                        output=last_lines(ran.output),
                    )
            refreshing.detail = f"release {release.name}"

    def rightful(self, committed: RunRecord) -> Release | None:
        surveys = [host.survey for host in self.fleet.hosts]
        never_live = {it.name for survey in surveys for it in survey.releases if not it.ever_live}
        stands = committed.release in never_live | {survey.current for survey in surveys}
        return Release(committed.release, committed.commit) if stands else None

    def differences(self, site: Site, release: Release) -> Iterator[str]:
        if self.has_impostor(site, release):
            yield f"build it again under a new name, since {site.name} has another {release.name}"
        if self.must_build(site, release):
            yield f"build release {release.name} on {site.name}"
        if site.live != release.name:
            yield f"switch {site.name} from release {site.live or 'none'}"

    def must_build(self, site: Site, release: Release) -> bool:
        return all(known.name != release.name for known in site.host.survey.releases)

    def has_impostor(self, site: Site, release: Release) -> bool:
        built = any(it.release == release.name and it.state for it in site.records)
        return any(
            (known.commit or "") != release.commit or not (known.ever_live or built)
            for known in site.host.survey.releases
            if known.name == release.name
        )


def choose(surveys: dict[str, Survey], wanted: str | None) -> Release:
    """The named release, or the last good one before the live one. Every host must have it."""
    first = next(iter(surveys.values()))
    everywhere = set.intersection(
        *({(it.name, it.commit) for it in o.releases if it.ever_live} for o in surveys.values())
    )
    usable = [release for release in first.releases if (release.name, release.commit) in everywhere]
    if wanted is None:
        names = [release.name for release in first.releases]
        live = [names.index(it.current) for it in surveys.values() if it.current in names]
        earlier = names[: max(live, default=0)]
        found = [release for release in usable if release.name in earlier and not release.bad]
    else:
        found = [release for release in usable if release.name == wanted]
    if not found:
        known = ", ".join(release.name for release in usable) or "none"
        raise Refused(
            f"Release {wanted} is not the same on every host, or was never live."
            if wanted
            else "There is no earlier release to roll back to.",
            fix=f"Name one with --to (every host has: {known}), or deploy an earlier ref.",
        )
    return Release(found[-1].name, found[-1].commit or "")
