"""A whole deploy, from the start of the command to its end, beside Deployer's Laravel recipe."""

import contextlib
import time

from tests.benchmarks.figures import Figure, interleaved
from tests.lab.dep import dep
from tests.lab.fleet import Fleet
from tests.lab.host import hand_over
from tests.lab.support import DEPLOY_PATH, write

SLOW_MS = 150
# Neither installs dependencies, which would take the same time under both.
BUILD = ["php artisan storage:link", "php artisan optimize"]
RECIPE = """<?php
namespace Deployer;
require 'recipe/laravel.php';
set('repository', '{fleet.repo}');
set('keep_releases', 2);
task('deploy:vendors', function () {{}});
foreach ({fleet.hosts} as $name) {{
    host($name)->set('deploy_path', '{path}')->set('config_file', '{fleet.ssh_config}')
        ->setSshControlPath("{fleet.dir}/$name.control");
}}
"""


def round_trips(root, runs, deployer):
    with _tools(root, 2, deployer) as tools:
        found = interleaved(
            runs,
            **{
                name: lambda deploy=deploy: (deploy(SLOW_MS) - deploy(0)) / (SLOW_MS / 1000)
                for name, deploy in tools.items()
            },
        )
    limits = {"unit": "trips", "must": 35, "goal": 20, "relative": False}
    yield Figure("Round trips", found["ours"], "Deployer", found.get("theirs", ()), **limits)


def whole_deploy(root, runs, deployer):
    with _tools(root, 4, deployer) as tools:
        found = interleaved(runs, **{name: lambda it=it: it(50) for name, it in tools.items()})
    limits = {"must": 1 / 3, "goal": 1 / 4} if deployer else {}
    name = "Whole deploy, 4 hosts, 50 ms"
    yield Figure(name, found["ours"], "Deployer", found.get("theirs", ()), **limits)


@contextlib.contextmanager
def _tools(root, hosts, deployer):
    """For each tool, a function that deploys at a given latency, to a fleet of the tool's own."""

    def ours(fleet):
        return fleet.deploy(build=BUILD, keep=2)

    def theirs(fleet):
        for shop in map(fleet.shop, fleet.hosts):
            if not (shop / ".dep").exists():
                write(shop / ".dep/latest_release", "1")
                hand_over(shop / ".dep")
        write(recipe := fleet.dir / "deploy.php", RECIPE.format(fleet=fleet, path=DEPLOY_PATH))
        return dep(fleet, deployer, recipe, "deploy", "all")

    with contextlib.ExitStack() as fleets:
        tools = {}
        for name, deploy in {"ours": ours, **({"theirs": theirs} if deployer else {})}.items():
            options = {
                "hosts": hosts,
                "worker_args": "--sleep=3",
                "supervisorctl": True,
                "web": True,
            }
            fleet = fleets.enter_context(Fleet(root, **options))
            tools[name] = lambda rtt_ms, it=fleet, deploy=deploy: _timed(it, deploy, rtt_ms)
            tools[name](0)  # the first also clones the repository
        yield tools


def _timed(fleet, deploy, rtt_ms):
    fleet.commit({"README.md": str(time.time()), "storage/app/public/.gitignore": ""})
    fleet.settle()
    for host in fleet.hosts:
        fleet.link(host).rtt_ms = rtt_ms
    started = time.monotonic()
    result = deploy(fleet)
    seconds = time.monotonic() - started
    assert result.exit_code == 0, result
    for link in map(fleet.link, fleet.hosts):  # so that no connection lasts into the next run
        link.cut()
        link.restore()
    time.sleep(4)  # until the workers have heard of the restart, and are idle again
    return seconds
