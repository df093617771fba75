"""Deploy scripts such as a team writes for itself, for `deploykit guard` to wrap."""

import itertools
import shlex

from tests.lab.support import DEPLOY_PATH, wait_for

_gates = itertools.count()


def on(fleet, host, text):
    """A command that runs `text` on a host, in the site's folder."""
    return shlex.join(["ssh", "-F", str(fleet.ssh_config), host, f"cd {DEPLOY_PATH} && {text}"])


def everywhere(fleet, text):
    return " && ".join(on(fleet, host, text) for host in fleet.hosts)


def link(release):
    return f"ln -sfn releases/{release} next && mv -T next current"


def migrate(fleet, release):
    return on(fleet, fleet.hosts[0], f"php releases/{release}/artisan migrate --force")


class Stop:
    """A place in a script at which it waits for the test."""

    def __init__(self, fleet):
        self._file = fleet.dir / f"stop-{next(_gates)}"

    def __str__(self):
        file = self._file
        wait = f"while [ -e {file} ]; do sleep 0.05; done"
        return f"{{ echo $$ > {file}.new; mv {file}.new {file}; {wait}; }}"

    def reached(self, running=None):
        """Gives the pid of the script's shell."""
        (running.wait_until if running else wait_for)(self._file.exists)
        return int(self._file.read_text())

    def go_on(self):
        self._file.unlink()


def agents(fleet):
    processes = (one for host in fleet.hosts for one in fleet.host(host).processes().values())
    return [one for one in processes if one.argv[-1].endswith("// deploykit agent")]
