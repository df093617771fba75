"""What a host still lacks, and what its owner should know before the first deploy."""

from collections.abc import Iterator

from deploykit.errors import Refused
from deploykit.init.origins import Refs
from deploykit.init.servers import Seen, Server
from deploykit.releases.first_deploy import MAKE_A_KEY
from deploykit.releases.recipe import build_commands
from deploykit.releases.replies import said
from deploykit.spelling import nearest


def missing(server: Server, seen: Seen) -> Iterator[str]:
    """Each of these would stop a deploy."""
    on, user = f"On {server.host}:", seen.one("user")
    if server.php is None:
        yield f"{on} PHP was not found. Install it, or set `php` in the playbook to its path."
    if not seen.has("git"):
        yield f"{on} install git, or deploy an `artifact` instead of `repository`."
    if not seen.has("writable"):
        yield f"{on} {user} cannot write to {server.path}. Create it and give it to {user}."
    if not any(map(seen.has, ("shared-env", "root-env", "live-env"))):
        folder = server.path if server.layout == "in-place" else f"{server.path}/shared"
        yield f"{on} put the app's settings in {folder}/.env."
    elif server.layout == "empty" and not seen.has("key"):
        yield f"{on} set APP_KEY in {seen.one('env-file')}. {MAKE_A_KEY}"
    if server.layout == "empty" and "composer" not in next(said(seen.output, "tools"), []):
        yield f"{on} install Composer, on the login PATH."
    try:
        build_commands(None, seen.output)
    except Refused as refusal:
        yield f"{on} {refusal.cause} {refusal.fix}"


def warnings(server: Server, seen: Seen) -> Iterator[str]:
    on = f"On {server.host}:"
    bypass = "would bypass deploykit's lock and audit, and could run during a deploy"
    if server.layout == "forge" or (server.layout == "in-place" and seen.has("forge")):
        yield f"This is a Forge site. Turn off its push-to-deploy (Quick Deploy): it {bypass}."
    elif server.layout == "envoyer":
        yield f"Envoyer or Forge laid this site out. Turn off its push-to-deploy: it {bypass}."
    elif server.layout == "in-place":
        yield f"Turn off any push-to-deploy, such as Forge's, and any `git pull`: they {bypass}."
    if server.layout in ("deployer", "forge", "envoyer", "in-place"):
        yield (
            "deploykit builds, migrates and restarts the workers. Copy any other step of your "
            "present deploy script to the playbook's `hooks`."
        )
    if seen.needs_reload and server.reload is None:
        yield (
            f"{on} PHP-FPM may go on serving old code after a switch, and {seen.one('user')} has "
            "no way to reload it. Allow that in sudoers, and set `reload` in the playbook: a "
            "deploy that would leave old code serving is refused."
        )
    if server.layout == "empty" and seen.all_workers:
        yield f"{on} start the workers after the first deploy. Later deploys restart them."


def unknown_ref(ref: str, refs: Refs) -> str:
    guess = nearest(ref, (*refs.branches, *refs.tags))
    fix = "Push it, or correct `ref` in the playbook." + (
        f" Did you mean {guess}?" if guess else ""
    )
    return f"The repository has no branch or tag `{ref}`. {fix}"
