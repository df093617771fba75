"""The lab app as a git repository, and source files to commit to it."""

import os
import shutil
import subprocess

from tests.lab.support import APP, write

_MIGRATION = """<?php

use Illuminate\\Support\\Facades\\Schema;

return new class extends Illuminate\\Database\\Migrations\\Migration
{
    public function up(): void
    {
        %s
    }

    public function down(): void
    {
        %s
    }
};
"""


class Repository:
    """Its branch is main."""

    def __init__(self, folder, files):
        self.dir = folder
        shutil.copytree(APP, folder)
        self.git("init", "-q", "-b", "main")
        self.commit(files)

    def git(self, *args):
        identity = ["-c", "user.name=Lab", "-c", "user.email=lab@example.invalid"]
        isolated = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.check_output(["git", "-C", self.dir, *identity, *args], env=isolated)

    def commit(self, files=None, delete=(), message="Change the shop"):
        """Commits to main and returns the sha."""
        for name in delete:
            self.git("rm", "-rq", name)
        for name, text in (files or {}).items():
            write(self.dir / name, text)
        self.git("add", "--all", "--force")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD").decode().strip()

    def export(self, revision, folder):
        folder.mkdir(parents=True)
        subprocess.run(["tar", "-x", "-C", folder], input=self.git("archive", revision), check=True)
        (folder / "REVISION").write_bytes(self.git("rev-parse", revision))


def job_source(name):
    """A job that behaves like Stamp, for app/Jobs/<name>.php."""
    return (APP / "app/Jobs/Stamp.php").read_text().replace("class Stamp", f"class {name}")


def migration(number, ms=0, then="", down=""):
    """The files of a migration that is stamped as `number`, takes `ms`, then runs some PHP.

    Number 0 is not stamped, so it can run where there is no storage."""
    name = f"database/migrations/2000_01_01_{number:06}_step_{number}.php"
    stamp = f"App\\Stamps::work({number}, {ms}, 'migrations');\n        " if number else ""
    return {name: _MIGRATION % (stamp + then, down)}
