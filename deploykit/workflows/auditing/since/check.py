"""Would a job that a commit can queue break on the working tree?"""

import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from deploykit.agent.client import Agent
from deploykit.app.client import App, ProbeError
from deploykit.app.questions import about_release
from deploykit.audit.tally import if_queued
from deploykit.audit.unmatched import allowed_in_vain
from deploykit.backlog.audit import CANDIDATE, LIVE
from deploykit.errors import Refused
from deploykit.events import Audited, Emit, Notice, step
from deploykit.findings import Comparison, Finding
from deploykit.local import LocalTransport
from deploykit.renames.table import RenameTable
from deploykit.spelling import count
from deploykit.workflows.auditing.local import app_folder, real_path
from deploykit.workflows.auditing.since import composer
from deploykit.workflows.auditing.since.copies import Copier
from deploykit.workflows.auditing.since.judging import judge, own_packages
from deploykit.workflows.auditing.since.repository import Repository

WORKING_TREE = "the working tree"
_OFFLINE = {"DEPLOYKIT_OFFLINE": "1"}
_NAMED_AT_MOST = 5


@dataclass(frozen=True)
class _Trees:
    old: Path
    new: Path
    changed: list[str]  # packages that the old one locks otherwise, but is booted with
    removed: list[str]  # those of them that are not installed


def audit_since(
    ref: str,
    folder: Path,
    *,
    old_vendor: Path | None = None,
    allow: Collection[str] = (),
    renames: Mapping[str, str] | None = None,
    emit: Emit,
) -> Comparison:
    """`old_vendor` holds the packages of `ref`, where the working tree's will not do."""
    app = app_folder(folder, CANDIDATE)
    old_vendor = old_vendor and real_path(old_vendor)
    _require_tools(app / "vendor", old_vendor)
    repository = Repository.around(app)
    commit = _starting_point(repository, ref, emit)
    with TemporaryDirectory(prefix="deploykit-", ignore_cleanup_errors=True) as made:
        scratch = Path(made).resolve()
        with step(emit, "copy") as copying:
            copier = Copier(repository, app)
            trees = _copy(copier, ref, commit, old_vendor, scratch)
            copying.detail = f"{ref} at {commit[:10]}, and {WORKING_TREE}"
        with Agent.start(LocalTransport(), host="this machine", login=False) as agent:
            with step(emit, "boot"):
                old = agent.boot(LIVE, str(trees.old), _OFFLINE)
                new = agent.boot(CANDIDATE, str(trees.new), _OFFLINE)
                after = _failed_providers(new, WORKING_TREE, [])
                gaps = _gaps_in_boot(_failed_providers(old, ref, trees.changed), after, ref)
            with step(emit, "audit") as auditing:
                table = RenameTable.parse(renames or {})
                judged = judge(old, new, table, ref, trees.changed, trees.removed)
                auditing.detail = f"{count(judged.classes, 'kind')} of job compared"
    found = if_queued(judged.problems, allow, ref)
    for text in allowed_in_vain(allow, found):
        emit(Notice(text))
    report = Comparison(
        findings=tuple(_in_checkout(it, copier, scratch / CANDIDATE) for it in found),
        since=ref,
        commit=commit,
        classes=judged.classes,
        not_checked=(*_gaps_in_packages(ref, trees.changed), *gaps, *judged.gaps),
    )
    emit(Audited(report))
    return report


def _require_tools(vendor: Path, old_vendor: Path | None) -> None:
    if not shutil.which("php"):
        raise Refused(
            "There is no `php` on the PATH.",
            fix="Install the PHP that the app needs, or run deploykit in the app's container.",
        )
    for folder in filter(None, (vendor, old_vendor)):
        if not os.access(folder / "autoload.php", os.R_OK):
            raise Refused(
                f"{folder / 'autoload.php'} is missing.",
                fix="Run `composer install --no-scripts` beside that folder.",
            )


def _starting_point(repository: Repository, ref: str, emit: Emit) -> str:
    """Jobs that a branch has gained meanwhile would look as if the working tree removed them."""
    newest = repository.commit(ref)
    commit = repository.fork_point(ref, newest) if repository.is_branch(ref) else newest
    if commit != newest:
        text = f"{ref} has moved on, so this compares with {commit[:10]}, where HEAD left it."
        emit(Notice(f"{text} For its newest commit, give --since {newest[:10]}."))
    return commit


def _copy(copier: Copier, ref: str, commit: str, old_vendor: Path | None, scratch: Path) -> _Trees:
    tops = scratch / LIVE, scratch / CANDIDATE
    vendors = old_vendor or copier.app / "vendor", copier.app / "vendor"
    try:
        old, new = copier.of_commit(commit, tops[0]), copier.of_working_tree(tops[1])
        for app, whose in ((new, WORKING_TREE), (old, ref)):
            if not (app / "bootstrap/app.php").is_file():
                raise Refused(
                    f"git has no {copier.app / 'bootstrap/app.php'} in {whose}.",
                    fix="Give --since a commit that has the app in this folder.",
                )
        rules = composer.read_autoload(old, ref), composer.read_autoload(new, WORKING_TREE)
        for app, top, vendor, own in zip((old, new), tops, vendors, rules, strict=True):
            composer.link_packages(vendor, app, partial(copier.counterpart, top=top))
            composer.write_autoloader(app, own, rules)
    except OSError as error:
        raise Refused(
            f"The app could not be copied: {error}.",
            fix="Check that you may read that file, and that TMPDIR has room.",
        ) from None
    before = {} if old_vendor else composer.locked_packages(old, ref)
    after = composer.locked_packages(new, WORKING_TREE)
    changed = sorted(name for name in before if before[name] != after.get(name))
    return _Trees(old, new, changed, [name for name in changed if name not in after])


def _failed_providers(app: App, whose: str, changed: list[str]) -> dict[str, str]:
    try:
        return dict(app.answer(about_release.failed_providers()))
    except ProbeError as error:
        fix = "Run `composer install`, and put the settings that it needs to boot in .env.example."
        if changed:
            fix = f"Its composer.lock differs. {own_packages(whose)}"
        raise Refused(f"The app does not boot in {whose}: {error}", fix=fix) from None


def _gaps_in_boot(before: dict[str, str], after: dict[str, str], ref: str) -> Iterator[str]:
    for name, why in (before | after).items():
        trees = [ref] * (name in before) + [WORKING_TREE] * (name in after)
        yield (
            f"What {name} goes on to register. With no .env or services, it stopped in "
            f"{' and '.join(trees)}: {why}"
        )


def _gaps_in_packages(ref: str, changed: list[str]) -> Iterator[str]:
    if changed:
        more = len(changed) - _NAMED_AT_MOST
        names = ", ".join(changed[:_NAMED_AT_MOST]) + (f" and {more} more" if more > 0 else "")
        yield (
            f"Changes inside {names}: composer.lock differs, and {ref} was booted with the "
            "working tree's packages. --old-vendor gives it its own."
        )


def _in_checkout(found: Finding, copier: Copier, top: Path) -> Finding:
    """PHP gives the whole path of a file in a package, or beside the app."""
    file = Path(found.file or "")
    if file.is_relative_to(top):
        file = copier.repository.top / file.relative_to(top)
    inside = file.is_relative_to(copier.repository.top)
    return replace(found, file=os.path.relpath(file, copier.app)) if inside else found
