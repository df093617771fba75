"""ShellCheck reads the scripts that are put together for hosts, as POSIX sh."""

import inspect
import pkgutil
import shutil
import subprocess
from importlib import import_module
from pathlib import Path

import pytest

from deploykit import releases
from deploykit.playbook import HostSpec, Playbook
from deploykit.releases import building, in_place
from deploykit.releases.git import Repository
from deploykit.releases.installs import reusing
from deploykit.releases.paths import Release, SitePaths
from deploykit.rollout.migrating.statements import observed_migrate
from deploykit.shell import Script
from deploykit.workers.managers import READ_MANAGERS

pytestmark = pytest.mark.skipif(not shutil.which("shellcheck"), reason="it needs ShellCheck")

EXCUSED = {
    "SC1003": "a quoted value may end in a backslash",
    "SC1007": "`a= b=` empties several variables on one line",
    "SC2010": "`ls -t` lists only files that deploykit has named",
    "SC2015": "`a && b || c` is how these scripts say `unless both`",
    "SC2016": "values are in single quotes so that nothing in them expands",
    "SC2034": "scripts share their preludes, and each uses a part",
    "SC2119": "the same, for a function's optional arguments",
    "SC2120": "the same",
    "SC2218": "two scripts that are sent as one both define the prelude",
    "SC2317": "the same, for functions",
    "SC3013": "dash, bash and BusyBox all have `test -ef`",
}

SPEC = HostSpec(host="web", path="/srv/shop", php="php8.4")
ARGUMENTS = {
    "paths": SitePaths(SPEC.path),
    "release": Release("7", "c0ffee"),
    "spec": SPEC,
    "playbook": Playbook(file=Path("deploy.toml"), repository="/srv/shop.git", hosts=(SPEC,)),
    "repository": Repository("/srv/shop.git"),
    "env": {},
    "cache": None,
    "text": "php artisan about",
}
BY_TYPE = {bool: False, str: "word"}
# What makes a builder choose other parts.
VARIANTS = [
    {},
    {"paths": SitePaths(SPEC.path, in_place=True)},
    {"release": Release("7", "c0ffee", scratch=True)},
    {"release": Release("7", "c0ffee", artifact="d1ge57")},
]


def builders():
    """Every public function of `releases` that gives a script, so a new one is checked too."""
    for found in pkgutil.iter_modules(releases.__path__, f"{releases.__name__}."):
        for name, function in inspect.getmembers(import_module(found.name), inspect.isfunction):
            own = function.__module__ == found.name and not name.startswith("_")
            if own and function.__annotations__.get("return") is Script:
                yield function


def render(builder, variant):
    given = ARGUMENTS | variant
    arguments = {
        name: given.get(name, BY_TYPE.get(it.annotation, ["word"]))
        for name, it in inspect.signature(builder).parameters.items()
        if it.default is it.empty and it.kind is not it.VAR_KEYWORD
    }
    return builder(**arguments).text


def shellcheck(folder, scripts):
    for name, text in scripts.items():
        (folder / name).write_text(f"set -e\n{text}")
    argv = ["shellcheck", "--shell=sh", f"--exclude={','.join(EXCUSED)}", *scripts]
    ran = subprocess.run(argv, cwd=folder, capture_output=True, text=True)
    return ran.stdout + ran.stderr


def test_the_scripts_that_hosts_run(tmp_path):
    names = {READ_MANAGERS.text: "managers"}
    names |= {reusing(it, "/srv/shop/current"): it[:3] for it in ("composer install", "npm ci")}
    for builder in [*builders(), observed_migrate]:
        for number, variant in enumerate(VARIANTS):
            name = f"{builder.__module__}.{builder.__name__}.{number}"
            names.setdefault(render(builder, variant), name)

    found = shellcheck(tmp_path, {name: text for text, name in names.items()})

    assert {building.prepare, in_place.update} < set(builders())
    assert not found, found


def test_an_unquoted_value_and_a_bashism_are_caught(tmp_path):
    found = shellcheck(tmp_path, {"sample": 'rm -r $1\n[[ -d "$2" ]]\n'})

    assert "SC2086" in found and "SC3010" in found
