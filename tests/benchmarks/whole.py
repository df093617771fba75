"""A whole deploy, from the start of the command to its end, beside Deployer's Laravel recipe."""

import contextlib
import time

from tests.benchmarks.dependencies import add_dependencies
from tests.benchmarks.figures import Figure, interleaved
from tests.lab.dep import dep
from tests.lab.fleet import Fleet
from tests.lab.host import hand_over
from tests.lab.support import DEPLOY_PATH, write

SLOW_MS = 150
EMPTY_BUILD = ["php artisan storage:link", "php artisan optimize"]
RECIPE = """<?php
namespace Deployer;
require 'recipe/laravel.php';
set('repository', '{fleet.repo}');
set('keep_releases', 2);
{build}
foreach ({fleet.hosts} as $name) {{
    host($name)->set('deploy_path', '{path}')->set('config_file', '{fleet.ssh_config}')
        ->setSshControlPath("{fleet.dir}/$name.control");
}}
"""
NO_VENDORS = "task('deploy:vendors', function () {});"
# The recipe runs Composer itself. These are the other commands of deploykit's default build.
ASSETS = """task('assets', function () {
    run('cd {{release_path}} && npm ci --include=dev --no-audit --no-fund && npm run build');
});
after('deploy:vendors', 'assets');"""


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


def whole_deploy(root, runs, deployer, real_build=False):
    with _tools(root, 4, deployer, real_build) as tools:
        found = interleaved(runs, **{name: lambda it=it: it(50) for name, it in tools.items()})
    build, must, goal = ("Composer and Vite", 2, 4) if real_build else ("an empty build", 3.5, 5)
    limits = {"must": 1 / must, "goal": 1 / goal} if deployer else {}
    name = f"Whole deploy with {build}, 4 hosts, 50 ms"
    yield Figure(name, found["ours"], "Deployer", found.get("theirs", ()), **limits)


@contextlib.contextmanager
def _tools(root, hosts, deployer, real_build=False):
    """For each tool, a function that deploys at a given latency, to a fleet of the tool's own."""

    def ours(fleet):
        return fleet.deploy(build=None if real_build else EMPTY_BUILD, keep=2)

    def theirs(fleet):
        for shop in map(fleet.shop, fleet.hosts):
            if not (shop / ".dep").exists():
                write(shop / ".dep/latest_release", "1")
                hand_over(shop / ".dep")
        text = RECIPE.format(
            fleet=fleet, path=DEPLOY_PATH, build=ASSETS if real_build else NO_VENDORS
        )
        write(recipe := fleet.dir / "deploy.php", text)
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
            if real_build:
                add_dependencies(fleet)
                for host in fleet.hosts:  # or the default build would leave the config uncached
                    fleet.artisan(host, "config:cache")
                    fleet.run(host, "supervisorctl", "restart", "all")
            tools[name] = lambda rtt_ms, it=fleet, deploy=deploy: _timed(it, deploy, rtt_ms)
            tools[name](0)  # the first also clones the repository, and fills caches
        yield tools


def _timed(fleet, deploy, rtt_ms):
    line = f"<?php namespace App; class Version {{ const AT = {time.time()}; }}\n"
    fleet.commit({"app/Version.php": line, "storage/app/public/.gitignore": ""})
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
