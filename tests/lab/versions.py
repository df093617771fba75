"""The lab's app on other versions of Laravel."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

from tests.lab.root import ensure_root
from tests.lab.support import APP

SUITE_OF = {8: "bookworm", 10: "trixie"}  # the Debian release that has that Laravel
VARIABLES = ("DEPLOYKIT_LARAVEL_11", "DEPLOYKIT_LARAVEL_12")  # see `framework_in`
_CLASSIC = APP.with_name("classic")


def files_in(folder, under=""):
    found = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {f"{under}{path.relative_to(folder)}": path.read_text() for path in found}


def classic_app():
    """The files that lay the app out as Laravel did up to version 10."""
    return files_in(_CLASSIC)


def on_laravel(version, files=None):
    """Options for a fleet whose hosts have that version, with the PHP that Debian pairs it with."""
    return {"suite": SUITE_OF[version], "files": classic_app() | (files or {})}


@contextlib.contextmanager
def laravel_10_in_mariadb():
    """Files for a `DatabaseFleet` on the usual root, since Laravel 10's has no MariaDB driver."""
    configs = {
        "config/database.php": """<?php return ['default' => 'mysql', 'migrations' => 'migrations',
            'connections' => ['mysql' => ['driver' => 'mysql', 'host' => '127.0.0.1',
                'port' => env('DB_PORT'), 'database' => env('DB_DATABASE'),
                'username' => env('DB_USERNAME'), 'password' => '', 'prefix' => '']]];""",
        "config/queue.php": """<?php return ['default' => 'database',
            'connections' => ['database' => ['driver' => 'database', 'table' => 'jobs',
                'queue' => 'default', 'retry_after' => 90]],
            'failed' => ['driver' => 'database-uuids', 'database' => 'mysql',
                'table' => 'failed_jobs']];""",
    }
    with shared_with_hosts(ensure_root(SUITE_OF[10]) / "usr/share/php") as folder:
        relocate(folder)
        yield classic_app() | framework_in(folder) | configs


@contextlib.contextmanager
def shared_with_hosts(folder):
    """A copy of the folder, at a path that every host sees."""
    with tempfile.TemporaryDirectory(prefix="framework-", dir="/srv") as copy:
        Path(copy).chmod(0o755)
        subprocess.run(["cp", "-a", folder, f"{copy}/php"], check=True)
        yield f"{copy}/php"


def relocate(folder):
    """Has a copy of a root's /usr/share/php load its libraries from the copy."""
    for loader in Path(folder).rglob("autoload.php"):
        if not loader.is_symlink():
            loader.write_text(loader.read_text().replace("/usr/share/php/", f"{folder}/"))


def framework_in(folder):
    """Has the app load the framework from a folder that is laid out like /usr/share/php."""
    search = f"set_include_path('{folder}:'.get_include_path());"
    return {"bootstrap/framework.php": f"<?php {search} require_once 'Illuminate/autoload.php';"}
