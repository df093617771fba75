"""Runs real migrations under the observer, on a real database, with no fleet."""

import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from deploykit.agent.client import Agent
from deploykit.local import LocalTransport
from deploykit.playbook import HostSpec
from deploykit.releases.paths import Release, SitePaths
from deploykit.rollout.migrating import statements
from deploykit.schema.judging import Judgement, judge
from tests.lab.support import APP, write

HERE = HostSpec(host="here", path="/")
_MIGRATION = """<?php

use Illuminate\\Support\\Facades\\{Artisan, DB, Event, Schema};

return new class extends Illuminate\\Database\\Migrations\\Migration
{
    public function up(): void { %s }
};
"""
_DATABASES = """<?php
$it = ['driver' => env('DB_CONNECTION'), 'database' => env('DB_DATABASE'), 'prefix' => '',
    'host' => '127.0.0.1', 'port' => env('DB_PORT'), 'username' => 'shop', 'charset' => 'utf8',
    'foreign_key_constraints' => true, 'synchronous' => 'off'];
return ['default' => 'main', 'connections' => ['main' => $it, 'other' => $it],
    'migrations' => 'migrations'];
"""


@dataclass
class Run:
    status: int
    output: str
    text: str | None  # of the log
    judgement: Judgement
    alone: str  # what a host would say without Python


class Migrating:
    def __init__(self, agent, folder, files):
        self.agent, self._runs = agent, 0
        self.paths, self.release = SitePaths(str(folder)), Release("1", "")
        self.app = Path(self.paths.folder(self.release))
        shutil.copytree(APP, self.app, ignore=shutil.ignore_patterns("migrations"))
        for name, text in ({"config/database.php": _DATABASES} | files).items():
            write(self.app / name, text)

    def env(self, database):
        env = {"PATH": "/usr/bin", "LOG_CHANNEL": "null"}
        env |= {"CACHE_STORE": "array", "CACHE_DRIVER": "array"} | database.env
        return {name: str(value) for name, value in env.items()}

    def stage(self, *bodies):
        """Makes these the only migrations, and gives their names."""
        self._runs += 1
        shutil.rmtree(self.app / "database/migrations", ignore_errors=True)
        names = [f"2000_01_01_{self._runs:03}{n:03}_step" for n in range(len(bodies))]
        for name, body in zip(names, bodies, strict=True):
            write(self.app / f"database/migrations/{name}.php", _MIGRATION % body)
        self.names = names

    def run(self, database, *bodies, **variables):
        self.stage(*bodies)
        run_id, spec = f"run{self._runs}", HERE
        env = self.env(database) | variables
        ran = self.agent.run(
            statements.observed_migrate(self.paths, self.release, spec, env, run_id)
        )
        return Run(ran.status, ran.output, *self.read(run_id))

    def read(self, run_id):
        text, alone = self.agent.send(
            statements.read_statements(self.paths, run_id),
            statements.only_additions_step(self.paths, run_id),
        ).result()
        judgement = judge(statements.parse_statements(text))
        assert alone == "other" or not judgement.harms, "a host alone would have missed a harm"
        return text, judgement, alone


@contextmanager
def migrating(folder, php, files=()):
    with Agent.start(LocalTransport(), host="here", php=str(php), lease=90, login=False) as agent:
        yield Migrating(agent, folder, dict(files))
