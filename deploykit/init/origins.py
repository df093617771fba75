"""Where the code comes from: the checkout here, the host's own clone, and what git answers."""

import re
import subprocess
from dataclasses import dataclass

from deploykit.errors import Refused, UsageError
from deploykit.loader.values import git_url
from deploykit.releases.git import Repository


@dataclass(frozen=True)
class Checkout:
    """The one in the working directory. What is not known is empty."""

    url: str = ""
    branch: str = ""


@dataclass(frozen=True)
class Refs:
    default: str
    branches: tuple[str, ...]
    tags: tuple[str, ...] = ()

    def lacks(self, ref: str) -> bool:
        """Only a fetch could tell for a commit or a full name."""
        unlisted = re.fullmatch(r"HEAD|[0-9a-fA-F]{4,64}|(refs|heads|tags)/.*", ref)
        return not unlisted and ref not in (*self.branches, *self.tags)


def read_checkout() -> Checkout:
    branch = _git("symbolic-ref", "--quiet", "--short", "HEAD")
    remotes = _git("remote").split()
    tracked = _git("config", f"branch.{branch}.remote")
    remote = next((name for name in ("origin", tracked, *remotes) if name in remotes), "")
    if not remote:
        return Checkout(branch=branch)
    # The branch that someone happens to be working on is a poor guess at the one to deploy.
    default = _git("symbolic-ref", "--quiet", "--short", f"refs/remotes/{remote}/HEAD")
    url = without_credentials(_git("config", f"remote.{remote}.url"))
    return Checkout(url, default.removeprefix(f"{remote}/") or branch)


def is_known_here(commit: str) -> bool:
    return is_commit(commit) and _git("cat-file", "-t", commit) == "commit"


def is_commit(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40,64}", text))


def without_credentials(url: str) -> str:
    """Empty if a password cannot be told from the rest."""
    try:
        bare = Repository(url).url
    except Refused:
        return ""
    if re.match(r"[^/]+://[^/]*/.*@", bare, re.DOTALL):  # a password may hold a bare slash
        return ""
    return re.split(r"[?#]", bare)[0] if re.match(r"(?i)https?://", bare) else bare


def bare_url(given: str) -> str:
    """A URL that a person gave. It goes into a file that they will commit."""
    if without_credentials(given) != given:
        raise UsageError(
            "The repository's URL holds a user or a token, which init will not write to a file.",
            fix="Give it without them, or give its SSH form and let the host use a deploy key.",
        )
    return git_url(given, "--repository")


def project(url: str) -> str:
    """What the HTTPS and SSH forms of a URL, and its forks, have in common."""
    return re.split(r"[/:]", url.rstrip("/").removesuffix(".git").rstrip("/"))[-1].lower()


def parse_refs(listing: str) -> Refs:
    default = re.search(r"^ref: refs/heads/(\S+)\tHEAD$", listing, re.MULTILINE)
    branches = re.findall(r"^\w+\trefs/heads/(\S+)$", listing, re.MULTILINE)
    tags = re.findall(r"^\w+\trefs/tags/([^\s^]+)$", listing, re.MULTILINE)
    return Refs(default[1] if default else "", tuple(branches), tuple(tags))


def choose_ref(on_host: str, refs: Refs | None, here: str) -> str:
    """The branch to deploy. `refs` is None if no host can read the repository."""
    if refs:
        return next((it for it in (on_host, refs.default, here) if it in refs.branches), "HEAD")
    return next((it for it in (on_host, here) if it and not is_commit(it)), "HEAD")


def _git(*words: str) -> str:
    try:
        ran = subprocess.run(
            ["git", *words], stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
        )
    except OSError:
        return ""
    return "" if ran.returncode else ran.stdout.strip()
