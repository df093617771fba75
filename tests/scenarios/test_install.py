"""deploykit works where users put it, and by the very commands that the manual gives them."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.lab import projects
from tests.lab.repository import job_source

CHECKOUT = Path(__file__).parents[2]
README, GETTING_STARTED = CHECKOUT / "README.md", CHECKOUT / "docs/getting-started.md"
RUN_THESE_TESTS = ("bin/demo", "bin/test")  # or start a lab of their own, with sudo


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
            shutil.copy(CHECKOUT / name, folder / name, follow_symlinks=False)
    for step in (["init"], ["add", "--all"], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        run(*git, *step, cwd=folder)
    return folder


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [line.partition(" #")[0].strip() for line in lines]


def headlines(output):
    """The lines that open a paragraph of the result, without their numbers and commits."""
    firsts = (paragraph.splitlines()[0] for paragraph in output.strip().split("\n\n")[1:])
    return [re.sub(r"\w*\d[\w.]*", "N", " ".join(line.split()[:4])) for line in firsts]


def test_a_wheel_built_from_the_source_archive_holds_every_file_of_the_package(tmp_path):
    source = committed_copy(tmp_path / "source")
    run(sys.executable, "-m", "build", source)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        packed = {name: wheel.read(name) for name in wheel.namelist() if ".dist-info/" not in name}
    files = (path for path in source.glob("deploykit/**/*") if path.is_file())
    assert packed == {str(path.relative_to(source)): path.read_bytes() for path in files}


def test_the_commands_of_the_readme_and_of_getting_started_work(make_fleet, php, tmp_path):
    source, bin_folder = committed_copy(tmp_path / "source"), tmp_path / "bin"
    files = {"app/Jobs/SendBill.php": job_source("SendBill")}
    fleet = make_fleet(hosts=1, workers=1, files=files, durable=True, program={"stopwaitsecs": 90})
    fleet.commit(fleet.migration(1))
    project = projects.clone(fleet)
    bin_folder.mkdir()
    (bin_folder / "pipx").symlink_to(Path(sys.executable).with_name("pipx"))
    env = {
        "PATH": f"{bin_folder}:{php.parent}:{os.defpath}",  # deploykit comes from pipx alone
        "PYTHONPATH": "",
        "PIPX_HOME": str(tmp_path / "pipx"),
        "PIPX_BIN_DIR": str(bin_folder),
        "PIPX_MAN_DIR": str(tmp_path / "man"),
        "PIP_COMPILE": "false",
    }

    def enter(line):
        line = line.replace("git+URL", f"git+{source.as_uri()}")
        line = line.replace("deploy@shop.example.com", f"host1 --ssh-config {fleet.ssh_config}")
        return projects.run_in(project, "sh", "-c", line, env=env)

    install, *lines = dict.fromkeys([*commands(GETTING_STARTED), *commands(README)])
    assert (installed := enter(install)).exit_code == 0, installed
    assert sorted(it.name for it in bin_folder.iterdir()) == ["deploykit", "invoke", "pipx"]
    shutil.rmtree(source)
    ran, live = {}, {}
    with fleet.producing(every=0.1):
        for line in lines:
            if line in RUN_THESE_TESTS:
                assert os.access(CHECKOUT / line, os.X_OK)
                continue
            ran[line], live[line] = enter(line), fleet.current("host1")
            assert ran[line].exit_code == 0, f"{line}: {ran[line]}"
    switches = ("deploykit deploy --dry-run", "deploykit deploy", "invoke deploy")
    assert [live[line] for line in (*switches, "deploykit rollback")] == ["1", "2", "3", "2"]
    fleet.assert_all_on("2")
    assert fleet.wait_for_jobs(fleet.queues.pushed) and not fleet.failed_jobs()

    fleet.push(200, queue="billing", job="SendBill")
    fleet.commit({"app/Jobs/SendInvoice.php": job_source("SendInvoice")}, ["app/Jobs/SendBill.php"])
    deployed, blocked = ran["deploykit deploy"], enter("deploykit deploy")
    # The third shows the watch, which has its own tests.
    assert [headlines(shown) for shown in blocks(README, "console")[:2]] == [
        headlines(it.stderr + it.stdout) for it in (deployed, blocked)
    ]
