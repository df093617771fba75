"""The CI jobs for a playbook: a deploy waits for the tests, and a push reaches one environment."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

from deploykit.init import drafts
from deploykit.init.writing import GITLAB, Files, job_folder, text_of
from deploykit.loader.files import FOLDER

TESTS = "run-tests"
_RUNS_TESTS = re.compile(
    r"(?m)^[^#\n]*(artisan test|phpunit|\bpest\b|paratest|composer (run )?test)"
)
_PRODUCTION = re.compile(r"(?i)(?<![a-z])(?<!pre[-_])(prod|production|live)(?![a-z])")


def deploy_jobs(service: str, name: str, branch: str, usual: str, files: Files) -> dict[str, str]:
    """The text of each file, by its name. `usual` is the branch of a playbook that names none."""
    own, jobs = job_folder(service) / f"deploy-{name}.yml", {}
    rival = _rival(service, name, branch, usual)
    theirs = [it for it in _ci_files(service) if _RUNS_TESTS.search(text_of(it))]
    callable_ = [it for it in theirs if re.search(r"(?m)^[^#\n]*workflow_call", text_of(it))]
    tests = f"{TESTS}.yml"
    if service == "github" and callable_:
        tests = min(callable_, key=lambda it: it.stem == TESTS).name
    elif service == "github" or not theirs:
        jobs[TESTS] = drafts.tests(service, files.app_folder())
        files.notes.append(_about_tests(service, theirs, own))
    if own.exists() and not files.force:
        if not re.search(r"(?m)^\s*(needs|stage):", text_of(own)):
            files.notes.append(f"{own} does not wait for the tests. --force replaces it.")
    elif rival:
        files.notes.append(_about_rival(service, name, branch, rival))
    job = drafts.job(
        service, name, branch, on_push=not rival, tests=tests, folder=files.own_folder()
    )
    return {f"deploy-{name}": job, **jobs}


def _rival(service: str, name: str, branch: str, usual: str) -> str | None:
    """Another environment that this branch's pushes go to. Production gives way to any."""
    for file in sorted(job_folder(service).glob("deploy-*.yml")):
        other = file.stem.removeprefix("deploy-")
        if other != name and drafts.deploys_pushes(service, text_of(file), branch):
            return other
    others = (it for it, ref in _refs(usual) if ref == branch and not _PRODUCTION.search(it))
    return next(others, None) if _PRODUCTION.search(name) else None


def _refs(usual: str) -> Iterator[tuple[str, object]]:
    for file in sorted(FOLDER.glob("[!.]*.toml")):
        try:
            ref = tomllib.loads(text_of(file)).get("ref", "HEAD")
        except tomllib.TOMLDecodeError:
            continue
        yield file.stem, usual if ref == "HEAD" else ref


def _ci_files(service: str) -> list[Path]:
    return sorted(job_folder(service).rglob("*.y*ml")) + [GITLAB] * (service == "gitlab")


def _about_tests(service: str, theirs: list[Path], own: Path) -> str:
    ours = job_folder(service) / f"{TESTS}.yml"
    if theirs:
        return (
            f"A deploy waits for {ours}. To have it wait for {theirs[0].name} instead, add "
            f"`workflow_call:` under `on:` there, and name that file in {own.name}."
        )
    return f"A deploy waits for {ours}. Give it the PHP version and services that your tests need."


def _about_rival(service: str, name: str, branch: str, rival: str) -> str:
    note = f"{rival} deploys {branch} too, so the job for {name} runs only when you start it."
    if not _PRODUCTION.search(rival) or _PRODUCTION.search(name):
        return note
    again = (f"`deploykit init --ci {service} --name {it} --force`" for it in (rival, name))
    return f"{note} To send pushes to {name} instead, run {', then '.join(again)}."
