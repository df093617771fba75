"""Runs the real 0.3.0 on the lab, and saves what it leaves as this folder's JSON files.

    bin/setup python -m tests.scenarios.upgrade.capture

It needs a clone that has that release's commit, and hiredis, which that release imports.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.lab.databases import Databases
from tests.lab.root import ensure_root
from tests.scenarios.upgrade import site

COMMIT = "461d31f"
# It signs its records with the names of the user and the machine, which must not be saved.
_MAIN = """
import getpass, socket, sys
code, who = sys.argv.pop(1), sys.argv.pop(1)
getpass.getuser, socket.gethostname = (lambda it=it: it for it in who.split("@"))
sys.path.insert(0, code)
from deploykit.cli.program import main
assert main.__code__.co_filename.startswith(code)
sys.exit(main())
"""


def export_old_code(folder):
    archive = ("git", "archive", COMMIT, "deploykit")
    files = subprocess.check_output(archive, cwd=Path(__file__).parents[3])
    subprocess.run(["tar", "-x", "-C", folder], input=files, check=True)


def use_old_code(fleet, code, commits):
    def run(command, *flags, **keys):
        argv = (code, site.WHO, command, "--playbook", fleet.playbook(**keys), *flags)
        result = fleet.launch(sys.executable, "-c", _MAIN, *argv).wait()
        assert result.exit_code == 0, result

    run("deploy", "--ref", commits["2"])
    run("pause", "--queue", "mail")
    for job, ids in site.MAIL_JOBS.items():
        fleet.push(queue="mail", job=job, ids=ids)
    run("deploy", "--park", r"App\Jobs\Gone", renames=site.RENAMES)
    fleet.wait_until_left_alone()


def main():
    root = ensure_root()
    with TemporaryDirectory() as code, Databases(root) as databases:
        export_old_code(code)
        for store in site.STORES:
            with site.new_fleet(store, root, databases) as fleet:
                commits = site.commit_releases(fleet)
                use_old_code(fleet, code, commits)
                site.save(fleet, store, commits)


if __name__ == "__main__":
    main()
