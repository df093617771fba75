"""The apps on a host, and which of them is meant."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from deploykit.init.origins import project, without_credentials
from deploykit.releases.replies import said


@dataclass(frozen=True)
class App:
    path: str
    in_use: bool  # a worker, a process manager or a web server names it
    url: str = ""
    branch: str = ""
    commit: str = ""


def parse_apps(output: str) -> list[App]:
    """One for each real folder, under the name that was seen first."""
    apps: dict[str, App] = {}
    for path, real, who, url, branch, commit in said(output, "app"):
        app = App(path, who != "found", without_credentials(url), branch, commit.strip())
        first = apps.setdefault(real, app)
        apps[real] = replace(first, in_use=first.in_use or app.in_use)
    return sorted(apps.values(), key=lambda app: app.path)


def likely(apps: Sequence[App], url: str, knows: Callable[[str], bool]) -> list[App]:
    """Those that the checkout here could be meant for. One of unknown origin is not ruled out."""
    verdicts = {app: is_of(app, url, knows) for app in apps}
    possible = [app for app in apps if verdicts[app] is not False] or list(apps)
    used = [app for app in possible if app.in_use]
    # An idle folder is most often an old copy, but it may be the new home of this very app.
    return used if used and (not url or all(verdicts[app] for app in used)) else possible


def is_of(app: App, url: str, knows: Callable[[str], bool]) -> bool | None:
    """Whether the app comes from the checkout's repository. None if nothing tells."""
    if knows(app.commit):
        return True
    return project(app.url) == project(url) if app.url and url else None
