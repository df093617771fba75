"""One host's part in a change of .env: the new file waits aside, and goes in at the switch."""

from dataclasses import dataclass, field

from deploykit.agent import steps
from deploykit.agent.client import StepFailed
from deploykit.errors import HostLost, Refused
from deploykit.fleet.hosts import Host
from deploykit.fleet.site import Candidate, Site
from deploykit.releases import config_cache, env_file
from deploykit.releases.paths import Release
from deploykit.releases.replies import last_lines, said
from deploykit.releases.state import hide_from_git
from deploykit.shell import Script
from deploykit.workflows.everyday.env_files import EnvFile, require_no_refusal


@dataclass
class Swap:
    host: Host
    run_id: str
    file: EnvFile
    text: str = field(repr=False)

    def __post_init__(self) -> None:
        paths = self.host.paths
        self._old, self._new = (env_file.staged(paths, self.run_id, it) for it in ("old", "new"))
        self.backup = env_file.backup(paths, self.run_id) if self.file.exists else None

    def stage(self, *then: steps.Step) -> list[dict[str, object]]:
        """Nothing that is live changes. The agent removes both copies when it ends."""
        paths = self.host.paths
        _, _, _, _, checked, *results = self.host.agent.send(
            steps.run(config_cache.prepare(paths, Release("", ""), dry_run=True), check=True),
            steps.run(hide_from_git(paths), check=True),
            steps.receive(self._old, self.file.text.encode(errors="surrogateescape")),
            steps.receive(self._new, self.text.encode(errors="surrogateescape")),
            steps.run(env_file.check(paths, self.file.path)),
            *then,
        ).result()
        require_no_refusal(self.host, checked["output"])
        if checked["status"]:
            raise StepFailed(last_lines(checked["output"]))
        return results

    def make_candidate(
        self, site: Site, release: Release, env: dict[str, str], *, dry_run: bool
    ) -> bool:
        """Makes the live code on the new file the candidate. False if the config is not cached."""
        host, paths = self.host, self.host.paths
        aside = config_cache.aside(paths, self.run_id)
        cache = site.settings.config_file if site.works and site.settings.config_cached else None
        where = {"file": self.file.path, "new": self._new, "aside": aside}
        *_, booted = self.stage(
            steps.run(config_cache.prepare(paths, release, dry_run=dry_run), check=True),
            steps.receive(aside, b""),
            steps.run(env_file.boot_on(paths, release, host.spec, env, cache=cache, **where)),
        )
        output = str(booted["output"])
        if booted["status"]:
            raise Refused(
                f"On {host.name}, the app does not boot with the changed .env.",
                fix="Correct the change, then try again.",
                output=last_lines(output),
            )
        installs, boots_with = [self.install()], {"DEPLOYKIT_DOTENV": self._new}
        for (path,) in said(output, "cached"):
            installs.append(_surely(config_cache.install(aside, path)))
            boots_with["APP_CONFIG_CACHE"] = aside
        at_switch = steps.once(f"{self.run_id} config", steps.in_order(*installs))
        site.candidate = Candidate(paths.release(release.name), boots_with, [at_switch])
        return len(installs) > 1

    def install(self) -> steps.Step:
        swap = env_file.replace(
            self.file.path, old=self._old, new=self._new, backup=self.backup or ""
        )
        return steps.in_order(_surely(swap), steps.run(env_file.prune_backups(self.host.paths)))

    def undo(self) -> bool:
        """Whether the host has its old file now."""
        back = steps.remove(self.file.path)
        if self.backup:
            back = _surely(env_file.restore(self.file.path, new=self._new, backup=self.backup))
        try:
            self.host.agent.send(back, ordered=True).result()
        except (StepFailed, HostLost):
            return False
        return True


def _surely(script: Script) -> steps.Step:
    return steps.run(script, check=True, interruptible=False)
