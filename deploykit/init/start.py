"""`init` from beginning to end: ask, look, check the draft, write."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from deploykit.errors import Refused, UsageError
from deploykit.events import Emit
from deploykit.init import drafts, origins, pipelines
from deploykit.init.exploring import Draft, explore
from deploykit.init.wishes import Ask, Started, Wishes
from deploykit.init.writing import Files
from deploykit.loader import load_playbook, values
from deploykit.loader.files import FOLDER, find_ssh_config, parse_toml
from deploykit.loader.forms import read_playbook
from deploykit.loader.values import Invalid
from deploykit.playbook import LOCAL, Playbook
from deploykit.ssh.config import resolve, split_destination

SERVICES = ("github", "gitlab", "none")
CHECK = "check-queued-jobs"
_SERVERS = "The app's servers, as you give them to ssh (deploy@shop.example.com)"


def start(wishes: Wishes, ask: Ask | None, emit: Emit) -> Started:
    """`ask` is None where nobody can answer."""
    try:
        return _start(_checked(wishes), ask, emit)
    except Invalid as invalid:
        raise UsageError(invalid.problem, fix=invalid.fix) from None


def _start(wishes: Wishes, ask: Ask | None, emit: Emit) -> Started:
    files = Files(wishes.force)
    only_a_job = Wishes(name=wishes.name, ci=wishes.ci, force=wishes.force)
    if (
        wishes.ci in ("github", "gitlab")
        and wishes == only_a_job
        and not os.path.lexists(wishes.file)
    ):
        hosts = ask(f"{_SERVERS}, or none for only the check", "none") if ask else "none"
        if hosts.lower() == "none":
            return _only_the_check(wishes.ci, files)
        wishes = replace(wishes, hosts=_listed(hosts))
    if wishes.ci and wishes == only_a_job and os.path.lexists(wishes.file):
        draft, playbook = Draft(), load_playbook(wishes.file)
        files.kept.append(str(wishes.file))
    else:
        wishes = _checked(_completed(wishes, ask))
        draft = explore(wishes, ask, emit)
        playbook = read_playbook(
            parse_toml(draft.text),
            file=wishes.file,
            environment={},
            locate=lambda name: find_ssh_config(name, wishes.file),
        )
        files.write(wishes.file, draft.text, replace=True)
    files.add_tasks()
    if wishes.ci and wishes.ci != "none":
        usual = origins.read_checkout().branch or "main"
        branch = usual if playbook.ref == "HEAD" else playbook.ref
        jobs = pipelines.deploy_jobs(wishes.ci, wishes.name, branch, usual, files)
        app, own = files.app_folder(), files.own_folder()
        named = wishes.name if app == own else os.path.relpath(own / wishes.file, app)
        check = drafts.check(wishes.ci, named, app)
        files.add_jobs(wishes.ci, jobs | {CHECK: check})
        files.notes += _for_the_job(playbook)
    return Started(
        playbook=str(wishes.file),
        repository=origins.without_credentials(playbook.repository),
        ref=playbook.ref,
        servers=tuple(draft.servers),
        written=tuple(files.written),
        kept=tuple(files.kept),
        missing=tuple(dict.fromkeys(draft.missing)),
        warnings=tuple(dict.fromkeys([*draft.warnings, *files.notes])),
        services=tuple(draft.services),
        next=_next_commands(wishes, draft),
    )


def _only_the_check(service: str, files: Files) -> Started:
    files.add_jobs(service, {CHECK: drafts.check(service, None, files.app_folder())})
    needs = "The check needs the variable DEPLOYKIT_SOURCE. Its file says what that holds."
    return Started(
        written=tuple(files.written),
        kept=tuple(files.kept),
        warnings=(*dict.fromkeys(files.notes), needs),
        next=("deploykit audit --since HEAD",),
    )


def _listed(hosts: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\s,]+", hosts.removeprefix("ssh ")))


def _checked(wishes: Wishes) -> Wishes:
    """Refuses a wrong value before any host is contacted."""
    name = wishes.name.removesuffix(".toml")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
        raise Invalid(
            "`--name` is not a plain name.",
            "Use a letter, then letters, digits, - or _, as in --name staging.",
        )
    return replace(
        wishes,
        name=name,
        hosts=tuple(dict.fromkeys(values.destination(it, "--host") for it in wishes.hosts)),
        path=wishes.path and values.site_path(wishes.path, "--path"),
        repository=wishes.repository and origins.bare_url(wishes.repository),
        ref=wishes.ref and values.name(wishes.ref, "--ref"),
        php=wishes.php and values.name(wishes.php, "--php"),
        ci=wishes.ci and values.one_of(*SERVICES)(wishes.ci.lower(), "--ci"),
    )


def _completed(wishes: Wishes, ask: Ask | None) -> Wishes:
    in_the_way = os.path.lexists(wishes.file) and not wishes.force
    if in_the_way and not (ask and ask(f"Replace {wishes.file}?", "no").lower() in ("y", "yes")):
        raise Refused(
            f"{wishes.file} is there already.",
            fix="Give --force to replace it, or --name staging to write another.",
        )
    if wishes.hosts:
        return wishes
    if ask is None:
        raise UsageError(
            "init needs a host, and there is no terminal to ask at.",
            fix="Give it as you would to ssh: deploykit init --host deploy@shop.example.com",
        )
    hosts = ask(_SERVERS)
    ci = wishes.ci
    while ci not in SERVICES:
        ci = ask("CI jobs that check and deploy: github, gitlab or none?", "none").lower()
    return replace(wishes, hosts=_listed(hosts), ci=ci)


def _for_the_job(playbook: Playbook) -> Iterator[str]:
    yield (
        "The deploy job needs three secrets: DEPLOYKIT_SOURCE, DEPLOYKIT_SSH_KEY and "
        "DEPLOYKIT_KNOWN_HOSTS. Its file says what each holds."
    )
    if playbook.ssh_config and playbook.ssh_config.is_relative_to(Path.cwd()):
        return
    hosts = [spec.host for spec in playbook.hosts if spec.host != LOCAL and not spec.via]
    if unknown := [host for host in hosts if playbook.ssh_config or _needs_ssh_config(host)]:
        yield (
            f"CI will not know how this machine reaches {', '.join(unknown)}. Write each host as "
            "user@name:port, or commit an ssh config file and name it in `ssh_config`."
        )


def _needs_ssh_config(host: str) -> bool:
    target, (user, name, port) = resolve(host, None), split_destination(host)
    as_written = (user, name.lower(), port or 22) == (target.user, target.host, target.port)
    return bool(target.jump or target.proxy_command) or not as_written


def _next_commands(wishes: Wishes, draft: Draft) -> tuple[str, ...]:
    which = f" --playbook {wishes.name}" if len(list(FOLDER.glob("[!.]*.toml"))) > 1 else ""
    runs = all(server.layout != "empty" for server in draft.servers)
    commands = ["doctor"] * runs + ["deploy --dry-run", "deploy"]
    return tuple(f"deploykit {command}{which}" for command in commands)
