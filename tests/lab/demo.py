"""What `invoke demo` shows: the real command against real hosts, with every claim checked."""

import subprocess
import time
from collections import Counter

from rich.console import Console

from tests.lab import apps
from tests.lab.deployer import DEPLOYKIT
from tests.lab.fleet import Fleet

console = Console(highlight=False, markup=False, soft_wrap=True)


def show(root):
    heading("Starting two hosts, each with sshd, Supervisor and two Laravel workers")
    with Fleet(root, files={"app/Jobs/SendBill.php": Fleet.job_source("SendBill")}) as fleet:
        deploy_under_load(fleet)
        stop_a_rename(fleet)
        stop_a_bug(fleet)
    heading("Done. The hosts are gone. The README shows how to deploy your own app.")


def deploy_under_load(fleet):
    heading("1. A deploy with a migration, while jobs arrive all the time")
    fleet.commit(fleet.migration(1))
    with fleet.producing(every=0.02, ms=20) as jobs:
        since = time.time()
        deploy(fleet, expected_exit_code=0)
        until = time.time()
        fleet.wait_for_jobs(fleet.push(50, ms=20))
    fleet.assert_jobs_unharmed()
    runs = Counter(run.release for run in fleet.stamps())
    split = " and ".join(f"{count} on release {release}" for release, count in runs.items())
    console.print(
        f"\nThe jobs' own log: {runs.total()} ran, {split}. Each ran exactly once; none failed, "
        "ran during the migration, or started on the old release after the switch. The longest "
        f"gap between two jobs was {fleet.stall(since, until, jobs):.2f} s."
    )


def stop_a_rename(fleet):
    heading("2. A commit renames SendBill to SendInvoice, while 200 SendBill jobs wait")
    live = fleet.current("host1")
    fleet.push(200, queue="billing", job="SendBill")
    renamed = {"app/Jobs/SendInvoice.php": fleet.job_source("SendInvoice")}
    fleet.commit(renamed, delete=["app/Jobs/SendBill.php"])
    deploy(fleet, expected_exit_code=3)
    assert {fleet.current(host) for host in fleet.hosts} == {live}, "a host was switched"
    assert not fleet.paused(), "the queues are paused"
    console.print(
        f"\nExit code 3. Release {live} is still live, and {fleet.pending('billing')} jobs that "
        "would have failed are still waiting."
    )


def stop_a_bug(fleet):
    heading("3. A commit makes SendBill read a table that does not exist, which no audit can see")
    live = fleet.current("host1")
    buggy = apps.job("SendBill", "app('db')->table('rates')->first();")
    fleet.commit(buggy, delete=["app/Jobs/SendInvoice.php"])
    with fleet.producing(job="SendBill", ms=20, backlog=300) as jobs:
        deploy(fleet, expected_exit_code=4)
    failed = len(fleet.failed_jobs())
    assert {fleet.current(host) for host in fleet.hosts} == {live}, "it was not rolled back"
    assert failed <= 20, f"{failed} jobs failed"
    console.print(f"\nExit code 4. {failed} jobs failed while 300 waited.\n")
    run(fleet, "retry", expected_exit_code=0)
    fleet.wait_for_jobs(jobs)
    console.print(f"\nAll {len(jobs):,} SendBill jobs have now run, on release {live}.")


def deploy(fleet, expected_exit_code):
    run(fleet, "deploy", expected_exit_code)


def run(fleet, command, expected_exit_code):
    playbook = fleet.playbook(build=None)
    console.print(f"$ deploykit {command} --playbook {playbook.name}\n", style="dim")
    code = subprocess.call([DEPLOYKIT, command, "--playbook", playbook.name], cwd=fleet.dir)
    assert code == expected_exit_code, f"deploykit exited {code}, not {expected_exit_code}"


def heading(text):
    console.print(f"\n{text}", style="bold")
