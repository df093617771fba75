"""One host: a copy-on-write view of the root, with its own processes, sshd and Supervisor."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

from tests.lab.link import Link
from tests.lab.processes import Server, parents, reserved_port
from tests.lab.support import DEPLOY_PATH, read, write

UID = 1500  # of the user `deploy`
_PATH = "PATH=/usr/local/bin:/usr/sbin:/usr/bin"
_OFFLINE = (
    "COMPOSER_DISABLE_NETWORK=1",
    "npm_config_offline=true",
    "npm_config_audit=false",
    "npm_config_update_notifier=false",
)
_BOOT = f"""
root=$1 dir=$2 name=$3 view=$2/view
mount -t overlay overlay -o "lowerdir=$root,upperdir=$dir/upper,workdir=$dir/work" "$view"
mount --bind "$dir/shop" "$view{DEPLOY_PATH}"
mount --bind /srv "$view/srv"
mount --rbind /dev "$view/dev"
mount -t proc proc "$view/proc"
echo "$name" > "$view/proc/sys/kernel/hostname"
"""
_START = f"""
exec chroot "$view" env -i {_PATH} bash -c '
  while read -r service; do $service </dev/null & done </etc/lab-services
  wait'
"""


class Host:
    """Pids are the ones that the host itself sees."""

    def __init__(self, name, root, folder, cleanup):
        self.name, self.dir = name, folder
        self.shop = folder / "shop"  # DEPLOY_PATH; absolute symlinks in it resolve only inside
        self._root, self._cleanup = root, cleanup
        self._init = None  # the host's pid 1, as seen from outside
        self.launcher, self.start = [], _START  # see `systemd`
        self.ports = []  # that must be listening before the host counts as up
        self.services = [
            "/usr/sbin/sshd -D -e",
            "supervisord -n -s -c /etc/supervisor/supervisord.conf",
        ]
        folder.mkdir(mode=0o700)  # so that no host reaches another through /srv
        for name in ("shop", "work", "view", f"upper{DEPLOY_PATH}", "upper/run/sshd"):
            (folder / name).mkdir(parents=True)

    def install(self, path, text):
        """Adds a file, such as "etc/motd", before the host boots."""
        write(self.dir / "upper" / path, text)

    def listen(self):
        self.ports.append(self._cleanup.enter_context(reserved_port()))
        return self.ports[-1]

    def set_up_ssh(self, public_key, group_members, rtt_ms):
        for name, line in {
            "etc/passwd": f"deploy:*:{UID}:{UID}::/home/deploy:/bin/bash\n",
            "etc/group": f"deploy:x:{UID}:{','.join(group_members)}\n",
            "etc/hosts": f"127.0.0.1 {self.name}\n",
        }.items():
            self.install(name, (self._root / name).read_text() + line)
        self.install("home/deploy/.ssh/authorized_keys", public_key)
        hand_over(self.dir / "upper/home/deploy", group_writes=False)
        port = self.listen()
        self.install(
            "etc/ssh/sshd_config",
            f"ListenAddress 127.0.0.1:{port}\nHostKey /etc/ssh/lab_key\nUsePAM no\n"
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\nAllowUsers deploy\n"
            f"Subsystem sftp internal-sftp\nSetEnv {' '.join(_OFFLINE)}\n"
            # Every client is 127.0.0.1, so one aborted login must not lock out the next.
            + ("" if self._root.name.startswith("bookworm") else "PerSourcePenalties no\n"),
        )
        self.key = keygen(self.dir / "upper/etc/ssh/lab_key")
        self.link = Link(self._cleanup.enter_context(reserved_port()), port, rtt_ms)
        self._cleanup.callback(self.link.cut)

    def power_on(self):
        self.install("etc/lab-services", "".join(f"{line}\n" for line in self.services))
        for stale in ("run/supervisor.sock", "var/log/supervisor/supervisord.log"):
            (self.dir / "upper" / stale).unlink(missing_ok=True)
        namespaces = ["unshare", "--mount", "--pid", "--uts", "--kill-child"]
        boot = ["bash", "-ec", _BOOT + self.start, "boot", self._root, self.dir, self.name]
        self._server = Server([*self.launcher, *namespaces, *boot], self.dir.with_suffix(".log"))
        self._cleanup.callback(self.power_off)
        self._init = self._server.wait_until(
            lambda: [pid for pid, up in parents().items() if up == self._server.process.pid],
            f"{self.name} to start",
        )[0]

    def wait_until_up(self):
        for port in self.ports:
            self._server.wait_for_port(port)
        # It writes this once its socket listens, which may be well after sshd's does.
        self._server.wait_until(
            lambda: "supervisord started" in self.supervisor_log(), f"Supervisor on {self.name}"
        )

    def power_off(self):
        """Ends everything on the host at once. Its files stay readable."""
        init, self._init = self._init, None
        if init and self._server.process.poll() is None:
            os.kill(init, signal.SIGKILL)
            self._server.process.wait()  # returns once the kernel has emptied the namespace
        self._server.kill()

    @property
    def up(self):
        return self._init is not None

    def make_site_read_only(self):
        """Until the next boot. shared/ stays writable, for the jobs' stamps."""
        site = f"{self.dir}/view{DEPLOY_PATH}"
        mounts = f"""mount --bind {site}/shared {site}/shared; mount --rbind {site} {site}
            mount -o remount,bind,ro {site}"""
        inside = ["nsenter", f"--target={self._init}", "--mount", "--pid"]
        subprocess.run([*inside, "sh", "-ec", mounts], check=True)

    def current(self):
        try:
            return (self.shop / "current").readlink().name
        except OSError:
            return None

    def command(self, *argv, user="deploy"):
        return [
            "nsenter", f"--target={self._init}", "--mount", "--pid", "--uts", "--root", "--wd",
            "env", "-i", _PATH, f"HOME=/home/{user}", *_OFFLINE,
            "setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups", *map(str, argv),
        ]  # fmt: skip

    def run(self, *argv, user="deploy", check=True, timeout=120):
        ran = subprocess.run(
            self.command(*argv, user=user),
            stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout,
        )  # fmt: skip
        if check and ran.returncode:
            raise RuntimeError(
                f"{self.name}: {argv} gave {ran.returncode}: {ran.stdout}{ran.stderr}"
            )
        return ran

    def processes(self):
        """Every live process on the host, by pid."""
        family, found = parents(), {}
        for outside in family:
            ancestor = outside
            while ancestor and ancestor != self._init:
                ancestor = family.get(ancestor)
            if ancestor:
                with contextlib.suppress(OSError):
                    process = Process(outside)
                    if process.argv:
                        found[process.pid] = process
        return found

    def workers(self):
        return {pid: one for pid, one in self.processes().items() if "queue:work" in one.argv}

    def supervisor_log(self):
        return read(self.dir / "upper/var/log/supervisor/supervisord.log")

    def running_workers(self, or_held=False):
        """The workers that have reached their loop and that Supervisor counts as RUNNING."""
        latest, running = {}, set()
        for words in map(str.split, self.supervisor_log().split("\n")[:-1]):
            if words[3:4] == ["spawned:"]:
                latest[words[4].strip("'")] = int(words[-1])
            elif words[3:4] == ["success:"]:
                running.add(latest[words[4]])
        return {
            pid: one
            for pid, one in self.workers().items()
            if pid in running and (one.looping or (or_held and one.held))
        }


class Process:
    def __init__(self, outside_pid):
        self.outside_pid = outside_pid
        self._proc = Path(f"/proc/{outside_pid}")
        self.argv = (self._proc / "cmdline").read_text(errors="replace").split("\0")[:-1]
        lines = (self._proc / "status").read_text(errors="replace").splitlines()
        status = dict(line.split(":", 1) for line in lines)
        self.pid = int(status["NSpid"].split()[-1])
        self.name = status["Name"].strip()
        self.held = self.name == "deploykit-gate"
        # Only the worker loop installs a handler for SIGCONT.
        self.looping = bool(int(status["SigCgt"], 16) >> (signal.SIGCONT - 1) & 1)

    def asleep(self):
        return "nanosleep" in read(self._proc / "wchan")

    def release(self):
        """The release whose `artisan` the process has open."""
        with contextlib.suppress(OSError):
            for descriptor in (self._proc / "fd").iterdir():
                target = descriptor.readlink()
                if "artisan" in target.name and "releases" in target.parts:
                    return target.parts[target.parts.index("releases") + 1]
        return None


def hand_over(path, group_writes=True):
    """Gives a tree to `deploy`."""
    subprocess.run(["chown", "-hR", f"{UID}:{UID}", path], check=True)
    if group_writes:
        subprocess.run(["chmod", "-R", "g+w", path], check=True)


def keygen(path):
    """Makes a key pair and returns the public half."""
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-C", "", "-f", path], check=True)
    return Path(f"{path}.pub").read_text()
