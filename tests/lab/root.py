"""The Debian root that supplies PHP, Laravel, Valkey, sshd and Supervisor to the lab."""

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

SUITE = "forky"  # Laravel 13 on PHP 8.4
PACKAGES = (
    "acl", "composer", "curl", "git", "nginx", "nodejs", "npm", "openssh-client",
    "openssh-server", "php-cli", "php-fpm", "php-igbinary", "php-laravel-framework",
    "php-mbstring", "php-mysql", "php-pgsql", "php-redis", "php-sqlite3", "php-xml", "procps",
    "rsync", "supervisor", "unzip", "valkey-server",
)  # fmt: skip
_SMALL = (
    "acl", "git", "openssh-server", "php-cli", "php-laravel-framework", "php-mbstring",
    "php-redis", "php-sqlite3", "php-xml", "procps", "supervisor",
)  # fmt: skip
SUITES = {
    SUITE: PACKAGES,
    "trixie": (*_SMALL, "cron", "dbus", "sudo", "systemd"),  # Laravel 10 on PHP 8.4
    "bookworm": _SMALL,  # Laravel 8 on PHP 8.2
}
FILES = {
    # No name but localhost resolves, so nothing in the lab finds its way out by accident.
    "etc/hosts": "127.0.0.1 localhost\n",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files\n",
    "etc/resolv.conf": "",
    "etc/gitconfig": "[safe]\ndirectory = *\n",
}
CACHE = Path(os.environ.get("DEPLOYKIT_LAB_CACHE", "/var/cache/deploykit-lab"))
_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_TOOLS = ("git", "mmdebstrap", "nsenter", "setpriv", "ssh", "ssh-keygen", "unshare")


class LabUnavailable(Exception):
    """This machine cannot run the lab. The text says why."""


def root_path(suite=SUITE):
    recipe = repr((suite, SUITES[suite], FILES)).encode()
    return CACHE / f"{suite}-{hashlib.sha256(recipe).hexdigest()[:12]}"


def ensure_root(suite=SUITE):
    """The root, built on first use. Parallel callers wait for one build."""
    _require_a_suitable_machine()
    root = root_path(suite)
    CACHE.mkdir(parents=True, exist_ok=True)
    with root.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            partial = root.with_suffix(".partial")
            _bootstrap(suite, partial)
            _finish(partial, root)
    return root


def _require_a_suitable_machine():
    if sys.platform != "linux":
        raise LabUnavailable("the lab needs Linux")
    if os.geteuid() != 0:
        raise LabUnavailable("the lab needs root; bin/test and bin/demo use sudo")
    if missing := [tool for tool in _TOOLS if not shutil.which(tool)]:
        raise LabUnavailable(f"the lab needs {', '.join(missing)}, which bin/setup installs")
    trial = subprocess.run(["unshare", "--mount", "--pid", "--uts", "true"], capture_output=True)
    if trial.returncode:
        raise LabUnavailable("the lab needs namespaces; a container must be privileged")


def _bootstrap(suite, folder):
    subprocess.run(["rm", "-rf", "--one-file-system", folder], check=True)
    built = subprocess.run(
        [
            "mmdebstrap",
            "--variant=apt",
            f"--keyring={_KEYRING}",
            # A mirror's snapshot may have an expired Release file. Signatures are still checked.
            '--aptopt=Acquire::Check-Valid-Until "false"',
            f"--include={','.join(SUITES[suite])}",
            suite,
            folder,
        ],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if built.returncode:
        raise RuntimeError(f"mmdebstrap could not build the lab:\n{built.stdout[-4000:]}")


def _finish(folder, root):
    # Laravel looks for its base config four folders above Foundation/Bootstrap.
    (folder / "usr/share/config").symlink_to("php/Illuminate/config")
    for name, text in FILES.items():
        (folder / name).unlink(missing_ok=True)
        (folder / name).write_text(text)
    install_php_shim(folder, root)
    folder.rename(root)


def install_php_shim(folder, root):
    shim = php_shim(folder)
    shim.parent.mkdir(exist_ok=True)
    shim.unlink(missing_ok=True)  # it may be a link to another root's
    shim.write_text(f'#!/bin/sh\nexec {shlex.join(in_root(root, "/usr/bin/php"))} "$@"\n')
    shim.chmod(0o755)


def in_root(root, *argv):
    """A command line that runs one of the root's programs on this machine's files.

    Only /etc and /usr are the root's. Other paths, the working directory, the environment, open
    files and the pid stay as they are.
    """
    script = 'mount -n -r --bind "$0/etc" /etc; mount -n -r --bind "$0/usr" /usr; exec "$@"'
    return ["unshare", "--mount", "/bin/sh", "-ec", script, str(root), *map(str, argv)]


def php_shim(root):
    """An executable named `php`, alone in its folder, that runs the root's PHP."""
    return root / "outside/php"


if __name__ == "__main__":
    try:
        _require_a_suitable_machine()
    except LabUnavailable:
        sys.exit()  # whatever needs the lab will give the reason
    for suite in sys.argv[1:] or [SUITE]:
        if not (path := root_path(suite)).exists():
            print(f"Building the lab in {path}. This takes a minute or two, once.", flush=True)
        try:
            ensure_root(suite)
        except RuntimeError as problem:
            sys.exit(str(problem))
