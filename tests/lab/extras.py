"""Packages that only a few tests need: unpacked beside the root, and copied to their hosts."""

import fcntl
import hashlib
import shutil
import subprocess

from tests.lab.root import _KEYRING, CACHE, SUITE
from tests.lab.support import write

PACKAGES = ("memcached", "php-memcached", "php-predis", "redis-server")
PREDIS = ("usr/share/php/Predis",)
MEMCACHED = (
    "usr/lib/php/*/memcached.so",
    "usr/lib/php/*/msgpack.so",
    "usr/lib/*/libmemcached*.so*",
    "usr/lib/*/libhashkit.so*",
)


def ensure_extras():
    return unpacked("extras", PACKAGES, "root:x:0:0::/:/bin/false\n")


def unpacked(name, packages, passwd):
    """A folder whose programs `in_root` can run."""
    folder = CACHE / f"{name}-{hashlib.sha256(repr((SUITE, packages)).encode()).hexdigest()[:12]}"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            options = [f"--keyring={_KEYRING}", '--aptopt=Acquire::Check-Valid-Until "false"']
            options += ["--variant=extract", f"--include={','.join(packages)}"]
            subprocess.run(["mmdebstrap", *options, SUITE, partial], check=True)
            write(partial / "etc/passwd", passwd)
            partial.rename(folder)
    return folder


def install(host, patterns, extras=None):
    """Adds files to a host that has not booted yet."""
    extras = extras or ensure_extras()
    paths = [path.relative_to(extras) for pattern in patterns for path in extras.glob(pattern)]
    subprocess.run(["cp", "-a", "--parents", *paths, host.dir / "upper"], cwd=extras, check=True)
