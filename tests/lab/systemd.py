"""systemd as a host's first process. It starts only the lab's own units."""

import contextlib
import tempfile
from pathlib import Path

from tests.lab.support import read, settings, wait_for

SUITE = "trixie"
# It gets a cgroup below ours, and cannot write the kernel's settings.
_START = """
mount --bind -r "$view/proc/sys" "$view/proc/sys"
mount -t tmpfs tmpfs "$view/run"; mkdir "$view/run/sshd"
mount -t sysfs -r sysfs "$view/sys"
mount -t cgroup2 cgroup2 "$view/sys/fs/cgroup"
mount --bind /dev/null "$view/dev/console" || :
exec chroot "$view" env -i container=lab /usr/lib/systemd/systemd --unit=lab.target
"""
_BUS = {
    "dbus.socket": "[Socket]\nListenStream=/run/dbus/system_bus_socket\n",
    "dbus.service": "Requires=dbus.socket\n[Service]\nExecStart=/usr/bin/dbus-daemon --system "
    "--address=systemd: --nofork --nopidfile --systemd-activation\n",
}


def service(**values):
    return "[Service]\n" + settings(values)


def boot_with_systemd(host, units, cleanup):
    """`units` maps names to texts, which go on from a [Unit] section. All of them are started."""
    own = {f"lab-{n}.service": service(ExecStart=line) for n, line in enumerate(host.services)}
    units = _BUS | own | units
    for name, text in (units | {"lab.target": f"Wants={' '.join(units)}\n"}).items():
        host.install(f"etc/systemd/system/{name}", f"[Unit]\nDefaultDependencies=no\n{text}")
    host.install("etc/systemd/system.conf", "[Manager]\nDefaultStandardOutput=null\n")
    group = Path(tempfile.mkdtemp(prefix="deploykit-lab-", dir=_our_cgroup()))
    cleanup.callback(wait_for, lambda: _remove(group))
    enter = 'echo $$ > "$0/cgroup.procs"; exec unshare --cgroup "$@"'
    host.launcher, host.start = ["sh", "-ec", enter, group], _START


def _our_cgroup():
    mounts = (line.split() for line in read("/proc/mounts").splitlines())
    top = next(mount[1] for mount in mounts if mount[2] == "cgroup2")
    return top + read("/proc/self/cgroup").rpartition("0::")[2].strip()


def _remove(group):
    for folder in [*sorted(group.glob("**/*/"), reverse=True), group]:
        with contextlib.suppress(OSError):
            folder.rmdir()
    return not group.exists()
