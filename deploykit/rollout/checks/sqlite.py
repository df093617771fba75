"""The app's SQLite files must outlive the release, and be writable by all who run it."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from deploykit.app.questions import about_release
from deploykit.errors import Refused
from deploykit.fleet.facts import FleetFacts
from deploykit.fleet.hosts import Fleet, in_parallel
from deploykit.fleet.site import Site
from deploykit.layouts.build import run_own
from deploykit.releases.databases import open_databases


def require_lasting(facts: FleetFacts, shared: Sequence[str], will_migrate: bool) -> None:
    """A file that is nowhere yet, and that no migration is about to create, is not in use."""
    paths, settings = facts.leader.host.paths, facts.candidate.settings
    for name, file in settings.sqlite_files.items():
        for folder, inside in _in_a_release(facts.leader, settings.base_path, PurePosixPath(file)):
            if folder == settings.base_path and _is_shared(inside, shared):
                continue  # only a scratch build has these inside
            places = [file, f"{paths.current}/{inside}"]
            if will_migrate or facts.candidate.answer(about_release.existing_files(paths=places)):
                raise Refused(
                    f"The SQLite database of the connection '{name}' is {inside}, inside the "
                    "release folder, so each release would start with an empty one.",
                    fix=f"Set DB_DATABASE={paths.shared}/database/{inside.name} in .env. If the "
                    "file exists, move it there while nothing uses it.",
                )


def make_writable(fleet: Fleet, facts: FleetFacts, migrates: bool) -> None:
    """On the hosts that have just built a release, and so know who runs it."""

    def mend(site: Site) -> None:
        host, settings = site.host, facts.new_settings[site]
        lasting = {
            file
            for file in settings.sqlite_files.values()
            if not any(_in_a_release(site, settings.base_path, PurePosixPath(file)))
        }
        if lasting and host.writers is not None and (host.writers or not site.live):
            create = migrates and fleet.playbook.migrate.when != "never" and site is facts.leader
            script = open_databases(
                host.paths, fleet.playbook, host.writers, sorted(lasting), create=create
            )
            run_own(fleet, host, script, doing="Setting the database's permissions")

    in_parallel(mend, facts.sites)


def _in_a_release(
    site: Site, candidate: str, file: PurePosixPath
) -> Iterator[tuple[str, PurePosixPath]]:
    """Its folder, and the rest of the path. One that is named through `current` is in another."""
    survey = site.host.survey
    others = [
        f"{survey.root}/current",
        *(f"{survey.root}/releases/{it.name}" for it in survey.releases),
    ]
    for folder in dict.fromkeys([candidate, *(() if survey.in_place else others)]):
        if file.is_relative_to(folder):
            yield folder, file.relative_to(folder)


def _is_shared(path: PurePosixPath, shared: Sequence[str]) -> bool:
    return any(path.is_relative_to(folder) for folder in ("storage", *shared))
