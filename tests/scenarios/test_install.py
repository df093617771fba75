"""deploykit works where users put it: outside the checkout, with only its declared needs."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


def run(*argv, **options):
    ran = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def committed_copy(folder):
    """A repository of the working tree as it is now, without what git ignores."""
    git = ("git", "-c", "safe.directory=*", "-c", "user.name=Lab", "-c", "user.email=lab@invalid")
    names = run(*git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT)
    for name in names.split("\0"):
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    for step in (["init"], ["add", "--all"], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        run(*git, *step, cwd=folder)
    return folder


def wheel(source):
    run(sys.executable, "-m", "build", "--wheel", source)
    return next(source.glob("dist/*.whl"))


def git_url(source):
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_deploykit_deploys(root, make_fleet, tmp_path, package):
    source, venv = committed_copy(tmp_path / "source"), tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin/python")
    run(*pip, "install", "--no-compile", package(source))
    shutil.rmtree(source)
    fleet = make_fleet(hosts=1, workers=1)
    fleet.commit(fleet.migration(1))

    with fleet.producing(every=0.05):
        deploy = (venv / "bin/deploykit", "deploy", "--playbook", fleet.playbook(), "--json")
        result = fleet.launch(*deploy, env={"PYTHONPATH": ""}).wait()

    assert result.exit_code == 0, result
    assert result.json["release"] != "1"
    fleet.assert_all_on(result.json["release"])
    fleet.assert_jobs_unharmed()
