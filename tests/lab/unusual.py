"""Hosts that are not plain Debian: other login shells, BusyBox, and something like a container."""

import os
import signal
import subprocess
from contextlib import suppress

from tests.lab import extras
from tests.lab.fleet import Fleet
from tests.lab.host import UID, Process
from tests.lab.processes import parents
from tests.lab.root import in_root
from tests.lab.support import DEPLOY_PATH, read

SHELLS = [f"usr/bin/{it}" for it in ("busybox", "fish", "script", "tcsh")]
SHELLS += ["usr/lib/*/libpcre2-32*"]
IMAGE = "/opt/app"
# The lab itself needs Debian's, or deploykit never runs them.
_KEPT = {
    "mount",
    "umount",
    "chroot",
    "unshare",
    "nsenter",
    "setpriv",
    "login",
    "run-parts",
    "busybox",
}
_BECOME_ANOTHER = {"sh", "ash", "env", "setsid", "timeout", "nice", "nohup", "cat", "sleep"}
# Scripts often silence a tool, so one that BusyBox does not understand is written down.
_APPLET = """#!/usr/bin/busybox sh
{ said=$(/usr/bin/busybox "${0##*/}" "$@" 2>&1 >&8 8>&-); status=$?; } 8>&1
case $said in *Usage:* | *unrecognized* | *invalid*) echo "$0 $*: $said" >> /tmp/misused ;; esac
[ -z "$said" ] || echo "$said" >&2
exit $status
"""


def shells():
    return extras.unpacked(
        "shells",
        ("bsdutils", "bsdextrautils", "busybox", "fish", "tcsh"),
        "root:x:0:0::/:/bin/false\n",
    )


class WithShells(Fleet):
    def _lay_out(self, name):
        host = super()._lay_out(name)
        extras.install(host, SHELLS, shells())
        return host


class OnBusyBox(WithShells):
    """Each tool that BusyBox has comes first on the PATH, as on Alpine."""

    def _lay_out(self, name):
        host = super()._lay_out(name)
        listed = subprocess.check_output(in_root(shells(), "busybox", "--list"), text=True)
        host.install("usr/local/bin/applet", _APPLET)
        folder = host.dir / "upper/usr/local/bin"
        (folder / "applet").chmod(0o755)
        for applet in set(listed.split()) - _KEPT:
            (folder / applet).symlink_to(
                "/usr/bin/busybox" if applet in _BECOME_ANOTHER else "applet"
            )
        return host

    def misused(self):
        return "".join(read(self.host(it).dir / "upper/tmp/misused") for it in self.hosts)


class Container:
    """A worker that is the first process of its own namespace, on a read-only copy of a commit.

    Only PHP and BusyBox are on its PATH, its settings are variables, and nothing restarts it.
    """

    def __init__(self, fleet, revision="main"):
        self._fleet, host = fleet, fleet.host("host1")
        name = f"image{len(fleet.releases('host1'))}"
        fleet.stage(name, revision)
        source, shared = f"{DEPLOY_PATH}/releases/{name}", f"{DEPLOY_PATH}/shared"
        variables = read(fleet.shop("host1") / "shared/.env").replace('"', "").splitlines()
        self._env = ["/usr/bin/env", "-i", "PATH=/opt/bin", *filter(None, variables)]
        self._user = ["/usr/bin/setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups"]
        start = f"""mount() {{ busybox mount "$@"; }}
            mount -t tmpfs image /opt; mount -t proc proc /proc; mount -t tmpfs tmp /tmp
            mkdir /opt/bin; busybox --install -s /opt/bin; ln -s /usr/bin/php /opt/bin
            cp -a {source} {IMAGE}; cd {IMAGE}; rm .env storage; mkdir storage
            mount --bind {shared}/storage storage; mount -t tmpfs -o mode=777 c bootstrap/cache
            mount -o remount,ro /opt; mount --bind /dev/null /etc/profile
            exec "$@" php artisan queue:work --sleep=0.2
        """
        apart = ["unshare", "--mount", "--pid", "--kill-child", "sh", "-ec", start, "sh"]
        self.running = fleet.launch(*host.command(*apart, *self._user, *self._env, user="root"))
        self._pid = self.running.wait_until(self._looping_worker, "the container's worker")

    def _looping_worker(self):
        family, pid = {up: pid for pid, up in parents().items()}, self.running.process.pid
        with suppress(OSError):
            while pid := family.get(pid):
                if Process(pid).looping:
                    return pid
        return None

    @property
    def keys(self):
        """For a playbook."""
        enter = ["nsenter", f"--target={self._pid}", "--mount", "--pid", "--root", "--wd"]
        host = {"host": "worker", "via": [*enter, *self._user, *self._env]}
        return {"hosts": [host], "path": IMAGE}

    def stop(self):
        """With no grace period, so a job that is running is cut off."""
        os.kill(self._pid, signal.SIGKILL)
        self.running.wait()
