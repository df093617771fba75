"""What only other Debian suites have: MySQL, and PHP 7.4."""

import fcntl
import subprocess

from tests.lab import root
from tests.lab.host import UID
from tests.lab.support import write

PHP_74 = "bookworm-php74"  # named so, since its sshd is set up as Debian 12's is
root.SUITES[PHP_74] = root.SUITES["bookworm"]


def ensure_php_74():
    """Debian 11, without the security updates that the archive no longer has."""
    options = ["--variant=apt", '--setup-hook=sed -i /security/d "$1/etc/apt/sources.list"']
    # `in_root` takes only /usr, so /lib has to lie in it.
    options += ["--setup-hook=/usr/share/mmdebstrap/hooks/merged-usr/setup00.sh"]
    return _built(root.root_path(PHP_74), "bullseye", root.SUITES[PHP_74], options, root._finish)


def ensure_mysql():
    """A folder whose programs `in_root` can run."""

    def finish(partial, folder):
        write(partial / "etc/passwd", f"shop:x:{UID}:{UID}::/:/bin/false\n")
        partial.rename(folder)

    packages = ("dash", "mysql-server-core", "util-linux")
    return _built(root.CACHE / "mysql", "sid", packages, ["--variant=extract"], finish)


def _built(folder, suite, packages, options, finish):
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            subprocess.run(["rm", "-rf", "--one-file-system", partial], check=True)
            trust = [f"--keyring={root._KEYRING}", '--aptopt=Acquire::Check-Valid-Until "false"']
            include = f"--include={','.join(packages)}"
            subprocess.run(["mmdebstrap", *trust, *options, include, suite, partial], check=True)
            finish(partial, folder)
    return folder
