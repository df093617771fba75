"""Setting a project up."""

from msgspec import Struct

from deploykit.cli.command import Flag, command
from deploykit.cli.questions import asker
from deploykit.cli.views.starting import started
from deploykit.errors import Abandoned, Interrupted
from deploykit.events import Emit

__all__ = ["init"]


@command(
    Flag("host", "HOST", "A server, as you give it to ssh. Repeatable.", repeats=True),
    Flag("path", "PATH", "The app's folder on the hosts. Default: the one found."),
    Flag("repository", "URL", "Its git URL. Default: the host's, or this checkout's."),
    Flag("ref", "REF", "The branch to deploy. Default: the one found."),
    Flag("php", "BINARY", "PHP on the hosts. Default: that of the workers."),
    Flag("ssh-config", "FILE", "An ssh config file, instead of your own."),
    Flag("forward-agent", None, "Let the hosts use your SSH agent to fetch the code."),
    Flag("name", "NAME", "The playbook's name. Default: production."),
    Flag("ci", "SERVICE", "Write CI jobs for github or gitlab. With no host, only the check."),
    Flag("force", None, "Replace the playbook and the job if they are there."),
    switches=False,
    view=started,
)
def init(
    emit: Emit,
    host: list[str],
    path: str | None,
    repository: str | None,
    ref: str | None,
    php: str | None,
    ssh_config: str | None,
    forward_agent: bool,
    name: str | None,
    ci: str | None,
    force: bool,
) -> Struct:
    """Look at a server, and write the playbook that deploys to it.

    Example:
      deploykit init
      deploykit init --ci github
      deploykit init --host deploy@shop.example.com --ci github
    """
    from deploykit.init.start import start
    from deploykit.init.wishes import Wishes

    wishes = Wishes(
        hosts=tuple(host),
        name=name or Wishes.name,
        path=path,
        repository=repository,
        ref=ref,
        php=php,
        ssh_config=ssh_config,
        forward_agent=forward_agent,
        ci=ci,
        force=force,
    )
    try:
        return start(wishes, asker(), emit)
    except Interrupted as signal:
        state = "No host was changed."
        raise Abandoned(f"Interrupted by {signal}.", state=state, fix="Run init again.") from None
