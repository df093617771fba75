"""Lays out the two versions of a case's app, and queues its jobs."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.conformance.case import BrokenCase
from tests.lab import APP

PHP_FILES = Path(__file__).parent / "php"
DATABASE = "database/database.sqlite"
TIMEOUT = 300
FOLDERS = (
    "bootstrap/cache",
    "resources/views",
    "storage/framework/cache",
    "storage/framework/views",
    "storage/logs",
)


class Apps(NamedTuple):
    """Two checkouts that share one Valkey."""

    folder: Path
    php: Path
    valkey: object

    @property
    def before(self):
        return self.folder / "before"

    @property
    def after(self):
        return self.folder / "after"

    def run(self, *command, cwd):
        # A bare environment, so that the caller's REDIS_* or DB_* cannot override the .env.
        env = {"PATH": f"{self.php.parent}{os.pathsep}{os.environ['PATH']}", "LC_ALL": "C.UTF-8"}
        env |= {name: os.environ[name] for name in ("PYTHONPATH",) if name in os.environ}
        try:
            return subprocess.run(
                command,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=TIMEOUT,
            )
        except subprocess.TimeoutExpired as error:
            raise BrokenCase(f"{command} was still running after {TIMEOUT} s") from error


@contextlib.contextmanager
def laid_out(before, after, php, valkey):
    """Empties Valkey and writes the lab's app twice, with these files on top."""
    valkey.client(0).flushall()
    with tempfile.TemporaryDirectory(prefix="conformance.", dir="/tmp") as folder:
        apps = Apps(Path(folder), php, valkey)
        shutil.copytree(PHP_FILES, apps.folder, dirs_exist_ok=True)
        _lay_app(apps.before, before, valkey.port)
        _lay_app(apps.after, after, valkey.port)
        yield apps


@contextlib.contextmanager
def queued(case, php, valkey):
    """The case's apps, once dispatch.php has run on the old one."""
    with laid_out(case.before, case.after, php, valkey) as apps:
        write(apps.folder / "dispatch.php", case.dispatch)
        run_script(apps, apps.before, "queue.php")
        share_database(apps)
        yield apps


def run_script(apps, app, script, *arguments):
    done = apps.run(apps.php, f"../{script}", *arguments, cwd=app)
    if done.returncode:
        raise BrokenCase(f"{script}: {(done.stderr + done.stdout).strip()}")


def share_database(apps):
    """Each app gets a copy, so that a worker on one leaves the other's rows as they were queued."""
    shutil.copyfile(apps.before / DATABASE, apps.after / DATABASE)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def read(path):
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""


def _lay_app(app, files, port):
    shutil.copytree(APP, app)
    for folder in FOLDERS:
        (app / folder).mkdir(parents=True, exist_ok=True)
    settings = [
        *read(app / "env.example").splitlines(),
        "MAIL_MAILER=array",
        "BROADCAST_CONNECTION=log",
        *files.get(".env", "").splitlines(),
        "REDIS_HOST=127.0.0.1",
        f"REDIS_PORT={port}",
    ]
    last = {line.partition("=")[0]: line for line in settings if line}
    fixtures = {
        DATABASE: "",
        "app/helpers.php": read(PHP_FILES / "helpers.php"),
        "vendor/autoload.php": read(app / "vendor/autoload.php")
        + "\nrequire_once dirname(__DIR__).'/app/helpers.php';\n",
    }
    for name, text in (fixtures | files | {".env": "\n".join(last.values()) + "\n"}).items():
        write(app / name, text)
