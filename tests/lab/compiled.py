"""The root that tests use: the usual one, with the framework compiled ahead.

Compiling Laravel is half of each boot. OPcache's file cache holds /usr/share/php alone, so an app's
own files, `artisan` and the gate are read anew each time, as on any server. Benchmarks, the demo
and `invoke chaos` use the plain root, and so does a fleet that names its `suite`.
"""

import fcntl
import hashlib
import string
import subprocess

from tests.lab.root import in_root, install_php_shim
from tests.lab.support import settings, write

_CACHE = "var/cache/opcache"
_SETTINGS = {
    "opcache.enable_cli": 1,
    "opcache.file_cache_only": 1,
    "opcache.file_cache_consistency_checks": 0,
    "opcache.optimization_level": 0,  # the same opcodes as without OPcache
    "opcache.blacklist_filename": "/etc/php/not-cached",
}
# Paths that begin like these. OPcache has no list of what it may keep.
_NOT_CACHED = ["/usr/local", *(f"/{it}" for it in string.ascii_lowercase if it != "u")]
# Each in a process of its own, since two files may declare one function.
_COMPILE = """
$files = new RecursiveIteratorIterator(new RecursiveDirectoryIterator('/usr/share/php'));
foreach (new RegexIterator($files, '/\\.php$/') as $path => $_) {
    if (! pcntl_fork()) {
        try { opcache_compile_file($path); } finally { posix_kill(getmypid(), SIGKILL); }
    }
    pcntl_wait($status);
}"""


def with_compiled_framework(plain):
    """Built on first use, from links to the plain root's files."""
    recipe = repr((_SETTINGS, _NOT_CACHED, _COMPILE, plain.stat().st_mtime)).encode()
    root = plain.with_name(f"{plain.name}-{hashlib.sha256(recipe).hexdigest()[:6]}")
    with root.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done := root / "compiled").exists():
            subprocess.run(["rm", "-rf", "--one-file-system", root], check=True)
            subprocess.run(["cp", "-al", plain, root], check=True)
            _compile(root)
            done.touch()
    return root


def _compile(root):
    cache = root / _CACHE
    cache.mkdir()
    # So that the one path leads there on a host too.
    inside = root / cache.relative_to("/")
    inside.parent.mkdir(parents=True)
    inside.symlink_to(f"/{_CACHE}")
    write(root / "etc/php/not-cached", "\n".join(_NOT_CACHED) + "\n")
    [folder] = root.glob("etc/php/*/cli/conf.d")
    write(folder / "11-lab.ini", settings(_SETTINGS | {"opcache.file_cache": cache}))
    install_php_shim(root, root)
    subprocess.run(in_root(root, "php", "-r", _COMPILE), check=True, capture_output=True)
    subprocess.run(["chmod", "-R", "a+rX", cache], check=True)
    cache.chmod(0o1777)  # PHP refuses a folder that it cannot write to
