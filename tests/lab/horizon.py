"""The lab's app with Horizon, from the copy that DEPLOYKIT_HORIZON names.

It runs on Laravel 13 if the copy's composer.json allows that, and otherwise on Laravel 10.
"""

import json
import os
from pathlib import Path

from tests.lab.support import APP, DEPLOY_PATH, settings, wait_for
from tests.lab.versions import files_in, on_laravel

VARIABLE = "DEPLOYKIT_HORIZON"
_AUTOLOAD = r"""
spl_autoload_register(function (string $class): void {
    $file = __DIR__.'/laravel/horizon/src/'.strtr(substr($class, 16), '\\', '/').'.php';
    str_starts_with($class, 'Laravel\Horizon') && is_file($file) && require $file;
});
"""


def config(supervisors, **more):
    defaults = {"connection": "redis", "queue": ["default"], "maxProcesses": 2, "sleep": 1}
    plan = {
        name: defaults | {"tries": 1, "balance": "simple"} | options
        for name, options in supervisors.items()
    }
    values = {"defaults": {}, "environments": {"production": plan}, **more}
    return {"config/horizon.php": f"<?php return json_decode('{json.dumps(values)}', true);"}


def providers(*more):
    names = ", ".join(
        f"{name}::class" for name in (r"Laravel\Horizon\HorizonServiceProvider", *more)
    )
    own = "require_once __DIR__.'/provider.php';" if more else ""
    return {"bootstrap/providers.php": f"<?php {own} return [{names}];"}


def changed(file, old, new):
    """One of Horizon's files, as another version might have it."""
    source = Path(os.environ[VARIABLE], "src", file).read_text()
    assert old in source
    return {f"vendor/laravel/horizon/src/{file}": source.replace(old, new)}


def with_horizon(supervisors, program=None, changes=None, **more):
    """Options for a fleet on which Supervisor runs Horizon."""
    files = config(supervisors, **more) | providers()
    files["vendor/autoload.php"] = (APP / "vendor/autoload.php").read_text() + _AUTOLOAD
    for folder in ("src", "config", "routes"):
        files |= files_in(Path(os.environ[VARIABLE], folder), f"vendor/laravel/horizon/{folder}/")
    files |= changes or {}
    usual = {"command": f"php {DEPLOY_PATH}/current/artisan horizon", "user": "deploy"}
    conf = "[program:horizon]\n" + settings(usual | {"autorestart": "true"} | (program or {}))
    host_files = {"etc/supervisor/conf.d/horizon.conf": conf}
    needs = json.loads(Path(os.environ[VARIABLE], "composer.json").read_text())["require"]
    app = {"files": files} if "^13" in needs["illuminate/queue"] else on_laravel(10, files)
    return app | {"workers": 0, "host_files": host_files}


def running(fleet, host, command="horizon:work"):
    found = fleet.host(host).processes().values()
    return [one for one in found if command in one.argv and one.looping]


def settle(fleet, workers=1):
    wait_for(lambda: all(len(running(fleet, host)) >= workers for host in fleet.hosts))


def releases(fleet):
    """Those of every master, supervisor and worker."""
    return {
        one.release()
        for host in fleet.hosts
        for command in ("horizon", "horizon:supervisor", "horizon:work")
        for one in running(fleet, host, command)
    }


def statuses(fleet, kind):
    """What Horizon's records say of each "master" or "supervisor", by the end of its name."""
    keys = fleet.redis.keys(f"*horizon:{kind}:*")
    return {
        key.decode().rpartition(":")[2]: (fleet.redis.hget(key, "status") or b"").decode()
        for key in keys
    }


def wait_for_loops(fleet, count):
    """Until its one supervisor has gone round so often. Each time it renews its record."""
    [key], ends = fleet.redis.keys("*horizon:supervisor:*"), set()
    wait_for(lambda: ends.add(fleet.redis.pexpiretime(key)) or len(ends) > count)
