"""Looks at the hosts, and drafts the playbook for what it finds."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from deploykit.errors import Refused
from deploykit.events import Emit, step
from deploykit.fleet.hosts import in_parallel
from deploykit.init import advice, drafts, origins
from deploykit.init.apps import App, is_of, likely
from deploykit.init.origins import Checkout, Refs
from deploykit.init.servers import Seen, Server, server
from deploykit.init.services import Service, lacking
from deploykit.init.visits import Visit
from deploykit.init.wishes import Ask, Wishes
from deploykit.init.writing import text_of
from deploykit.loader import values
from deploykit.loader.files import find_ssh_config
from deploykit.local import LocalTransport
from deploykit.monorepo import apps_in, top_of_checkout
from deploykit.playbook import LOCAL
from deploykit.spelling import count
from deploykit.ssh.network import Network


@dataclass
class Draft:
    text: str = ""
    servers: list[Server] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    services: list[Service] = field(default_factory=list)


def explore(wishes: Wishes, ask: Ask | None, emit: Emit) -> Draft:
    """Every question comes before the first step, whose progress would be drawn over it."""
    here, draft = origins.read_checkout(), Draft()
    config = find_ssh_config(wishes.ssh_config, wishes.file) if wishes.ssh_config else None
    with Network(config, wishes.forward_agent) as network, ExitStack() as local:

        def visit(host: str) -> tuple[Visit, list[App]]:
            link = closing(LocalTransport()) if host == LOCAL else None
            opened = Visit(host, local.enter_context(link) if link else network.connect(host))
            return opened, opened.apps(wishes.path)

        apps: dict[Visit, App] = {}
        for opened, found in in_parallel(visit, wishes.hosts):
            first = next(iter(apps.values()), None)
            apps[opened] = _choose(opened, found, here, first, ask, draft)
        urls = _urls(wishes, list(apps.values()), here, ask)

        with step(emit, "look") as looking:
            seen = in_parallel(lambda it: it.look(apps[it].path), apps)
            url, refs = _readable(urls, apps, draft)
            if wishes.php:
                draft.missing += [
                    f"On {it.host}: there is no `{wishes.php}`. Install it, or correct `php` in "
                    "the playbook."
                    for it in apps
                    if not it.has_program(wishes.php)
                ]
            looking.detail = f"{count(len(apps), 'host')}, read only"

    _describe(draft, wishes, apps, seen)
    if wishes.ref and refs and refs.lacks(wishes.ref):
        draft.missing.append(advice.unknown_ref(wishes.ref, refs))
    on_host = next((app.branch for app in apps.values() if app.branch), "")
    settings = {
        "repository": url,
        "ref": wishes.ref or origins.choose_ref(on_host, refs, here.branch),
        "subdirectory": _subdirectory(draft),
        "ssh_config": wishes.ssh_config,
        "forward_agent": wishes.forward_agent,
    }
    draft.text = drafts.playbook(
        draft.servers,
        settings,
        forge=any(it.has("forge") for it in seen),
        timeout=max(it.longest_timeout for it in seen),
    )
    return draft


def _subdirectory(draft: Draft) -> str:
    here = Path.cwd()
    if not ((top := top_of_checkout(here)) / ".git").exists():
        return ""
    names = ["/".join(it.relative_to(top).parts) for it in apps_in(here) or apps_in(top)]
    if names[1:]:
        draft.warnings.append(
            f"The repository holds several apps: {', '.join(names)}. Check `subdirectory` in the "
            "playbook."
        )
    return next(iter(names), "")


def _choose(
    visit: Visit, found: list[App], here: Checkout, first: App | None, ask: Ask | None, draft: Draft
) -> App:
    """`first` is the one chosen on the first host, which the others are likely to match."""
    same_path = [app for app in found if first and app.path == first.path]
    choices = same_path or likely(found, here.url, origins.is_known_here)
    if len(choices) == 1:
        app = choices[0]
        if (others := [it.path for it in found if it != app]) and not same_path:
            draft.warnings.append(
                f"{visit.host} also holds {', '.join(others)}. For one of those, use --path."
            )
    elif first and not choices:
        app = App(first.path, in_use=False)
    else:
        [app] = visit.apps(_ask_for_path(visit.host, [it.path for it in choices], here, ask))
    same = is_of(app, here.url, origins.is_known_here)
    if same is False or (same is None and here.url and origins.is_commit(app.commit)):
        draft.warnings.append(
            f"The code in {app.path} on {visit.host} is not from this checkout, or is newer than "
            "its last fetch. Check `path` and `repository` in the playbook."
        )
    return app


def _ask_for_path(host: str, paths: list[str], here: Checkout, ask: Ask | None) -> str:
    usual = f"/var/www/{origins.project(here.url) or Path.cwd().name}"
    cause = f"{host} holds {len(paths)} apps" if paths else f"No app was found on {host}"
    if ask is None:
        raise Refused(
            f"{cause}: {', '.join(paths)}." if paths else f"{cause}.",
            fix=f"Say where yours is, or is to go: --path {next(iter(paths), usual)}.",
        )
    numbered = {str(number): path for number, path in enumerate(paths, 1)}
    menu = "".join(f"  {number}. {path}\n" for number, path in numbered.items())
    question = "Its number, or another path" if paths else "Where is it, or where should it go?"
    answer = ask(f"{cause}.\n{menu}{question}", "" if paths else usual)
    return values.site_path(numbered.get(answer, answer), "path")


def _urls(wishes: Wishes, apps: list[App], here: Checkout, ask: Ask | None) -> list[str]:
    """The host's own comes first: it is the one that its key is known to read."""
    if wishes.repository:
        return [wishes.repository]
    urls = [url for url in (*(app.url for app in apps), here.url) if url]
    if urls:
        same = (url for url in urls if origins.project(url) == origins.project(urls[0]))
        return list(dict.fromkeys(same))
    if ask is None:
        raise Refused(
            "Neither the host nor this folder tells where the app's git repository is.",
            fix="Run init in a clone of the app, or give --repository URL.",
        )
    return [origins.bare_url(ask("The app's git URL"))]


def _readable(urls: list[str], apps: dict[Visit, App], draft: Draft) -> tuple[str, Refs | None]:
    """The first URL that every host can read. Failing that, the first, and why they cannot."""

    def answers_for(url: str) -> list[Refs | Refused]:
        return in_parallel(lambda visit: visit.refs(apps[visit].path, url), apps)

    tried = []
    for url in urls:
        tried.append(answers := answers_for(url))
        if len(listed := [it for it in answers if isinstance(it, Refs)]) == len(answers):
            return url, listed[0]
    draft.missing += [f"{it.cause} {it.fix}" for it in tried[0] if isinstance(it, Refused)]
    return urls[0], next((it for it in tried[0] if isinstance(it, Refs)), None)


def _describe(draft: Draft, wishes: Wishes, apps: dict[Visit, App], seen: list[Seen]) -> None:
    for (visit, app), answers in zip(apps.items(), seen, strict=True):
        found = server(visit.host, app.path, answers)
        found = replace(found, php=wishes.php or found.php)
        draft.servers.append(found)
        draft.missing += advice.missing(found, answers)
        draft.warnings += advice.warnings(found, answers)
    manifest = text_of(next(iter(apps_in(Path())), Path()) / "composer.json")
    draft.services += lacking(list(zip(draft.servers, seen, strict=True)), manifest)
