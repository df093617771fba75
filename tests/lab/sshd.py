"""A real sshd on its own, for tests that need no workers, and a link to it that can go silent."""

import contextlib
import socket
import subprocess
import threading
from pathlib import Path

from tests.lab.processes import reserved_port, spawn
from tests.lab.support import in_background

_START = """
mount --bind "$1" "$0/srv"; mount --rbind /dev "$0/dev"; mount --rbind /proc "$0/proc"
mount -t tmpfs run "$0/run"; mkdir "$0/run/sshd"; mount -t tmpfs tmp "$0/tmp"
exec chroot "$0" /usr/sbin/sshd -D -e -f /srv/sshd_config
"""


def keygen(path, kind="ed25519", passphrase=""):
    """Makes a key pair, and returns the public key as `type base64`."""
    subprocess.run(
        ["ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-C", "", "-f", path], check=True
    )
    return Path(f"{path}.pub").read_text().strip()


class Sshd:
    """Lets root in with `identity`. It sees `folder` as /srv. `settings` come before its own."""

    def __init__(self, root, folder, settings="", host_keys=("ed25519",)):
        folder.mkdir()
        self.root, self.folder, self._held = root, folder, contextlib.ExitStack()
        self.port = self._held.enter_context(reserved_port())
        self.identity, self.known_hosts = folder / "id", folder / "known_hosts"
        self.authorized_keys = folder / "authorized_keys"
        self.authorized_keys.write_text(keygen(self.identity) + "\n")
        self.host_keys = {kind: keygen(folder / f"host_{kind}", kind) for kind in host_keys}
        self.known_hosts.write_text(f"box {self.host_keys[host_keys[0]]}\n")
        has_penalties = b"persourcepenalties" in (root / "usr/sbin/sshd").read_bytes()
        lines = [
            settings.format(port=self.port),
            f"ListenAddress 127.0.0.1:{self.port}",
            *(f"HostKey /srv/host_{kind}" for kind in host_keys),
            "AuthorizedKeysFile /srv/authorized_keys\nStrictModes no\nUsePAM no",
            "PasswordAuthentication no\nKbdInteractiveAuthentication no",
            "PerSourcePenalties no" if has_penalties else "",
        ]
        (folder / "sshd_config").write_text("\n".join(lines) + "\n")

    def __enter__(self):
        apart = ["unshare", "--mount", "--pid", "--kill-child"]
        self._process = spawn(
            [*apart, "bash", "-ec", _START, self.root, self.folder],
            stderr=subprocess.PIPE,
            text=True,
        )
        first = self._process.stderr.readline()
        assert "listening" in first, first
        self.log = []
        in_background(self.log.extend, self._process.stderr)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        self._held.close()

    def config(self, text="", **options):
        """An ssh config that reaches it by any name. `text` comes first; None drops an option."""
        options = {
            "HostName": "127.0.0.1",
            "Port": self.port,
            "User": "root",
            "HostKeyAlias": "box",
            "IdentityFile": self.identity,
            "IdentityAgent": "none",
            "UserKnownHostsFile": self.known_hosts,
            "GlobalKnownHostsFile": "/dev/null",
        } | options
        lines = [f"  {name} {value}\n" for name, value in options.items() if value is not None]
        file = self.folder / "ssh_config"
        file.write_text(f"{text}\nHost *\n{''.join(lines)}")
        return file


class Relay:
    """Forwards a loopback port. It drops the first `drop` connections, and can stop carrying."""

    def __init__(self, target, drop=0):
        self.connections = 0
        self.silent = False
        self._target, self._drop = target, drop
        self._over = threading.Event()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = [self._listener]

    def __enter__(self):
        in_background(self._accept)
        return self

    def __exit__(self, *_):
        self._over.set()
        for each in self._sockets:
            with each, contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                self.connections += 1
                if self.connections <= self._drop:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self._target))
                self._sockets += [near, far]
                in_background(self._carry, near, far)
                in_background(self._carry, far, near)

    def _carry(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if self.silent:
                    self._over.wait()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
