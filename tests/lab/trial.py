"""One deploy under load, one fault, and a check of every promise afterwards."""

import contextlib
import time
from dataclasses import dataclass, field

from tests.lab.faults import OF_A_HOST, OUTAGES, kill_deployer, lose_host
from tests.lab.ground import DOOMED, QUEUE, steps_in
from tests.lab.jobs import id_in
from tests.lab.support import wait_for

_PATIENCE = 45  # for what should take at most LEASE; the time it did take is reported
_OUT_OF_SIGHT = 0.2  # the share of trials that have such a worker


@dataclass
class Verdict:
    """`broken` holds (what, evidence) pairs. It is empty when every promise held."""

    host: str = ""  # the one that a fault of one host struck
    exit_code: int | None = None
    switched: bool = False
    held: bool = False  # whether a safety hold was left
    out_of_sight: bool = False  # whether a worker was
    jobs: int = 0
    in_flight: int = 0  # jobs that the struck host or store itself interrupted
    seconds_to_flow: float | None = None  # from the fault until the hosts had settled it
    broken: list = field(default_factory=list)
    output: str = ""

    def require(self, holds, what, evidence=""):
        if not holds:
            self.broken.append((what, str(evidence)))

    def explain(self):
        return "".join(f"{what}: {evidence}\n" for what, evidence in self.broken) + self.output


def trial(grounds, store, cell, chance):
    one = _Trial(grounds.on(store), cell, chance)
    try:
        one.run()
    except (AssertionError, TimeoutError) as problem:
        one.verdict.require(False, "did not settle", f"{problem}\n{one.describe()}")
    one.verdict.output = "\n".join(command.output for command in one.commands)
    if one.verdict.broken:
        grounds.close()  # so that one fault is not counted again in the next trial
    return one.verdict


class _Trial:
    def __init__(self, ground, cell, chance):
        self.ground, self.fleet, self.cell, self.chance = ground, ground.fleet, cell, chance
        host = chance.choice(self.fleet.hosts)
        self.verdict = Verdict(host=host, out_of_sight=chance.random() < _OUT_OF_SIGHT)
        lost = host if cell.fault in OF_A_HOST else None
        self.reachable = [it for it in self.fleet.hosts if it != lost]
        self.commands = []
        self.in_flight, self.stranded = set(), set()

    def run(self):
        fleet, verdict, old = self.fleet, self.verdict, self.fleet.current("host1")
        with contextlib.ExitStack() as stack:
            if verdict.out_of_sight:
                host = next(it for it in fleet.hosts if it != verdict.host)
                stack.callback(fleet.start_worker_out_of_sight(host).kill)
            with fleet.producing(every=0.04, ms=40, job="Bill"):
                deploy, folder = self.ground.start(self.cell.deploy, self.cell.step)
                self.commands.append(deploy)
                release = self._leave_the_hosts_alone(*self._strike(deploy, folder))
                verdict.switched = release != old
                self._wake_the_deployer(deploy, release)
            self._check_waiting_job("drain" in steps_in(folder))
            self._recover(release)
            self._account_for_jobs()

    def _strike(self, deploy, folder):
        cell = self.cell
        while cell.step not in steps_in(folder):
            assert deploy.running, f"the deploy ended before its step {cell.step}"
            time.sleep(0.002)
        time.sleep(cell.moment(self.chance))
        struck_at = time.time()
        end = cell.fault(self.ground, deploy, self.verdict.host, self.chance)
        (folder / "struck").touch()
        return struck_at, end

    def _note_jobs_in_flight(self, struck_at):
        """Those that are still reserved, or whose worker may have been acknowledging them."""
        hit = self.fleet.hosts if self.cell.fault in OUTAGES else [self.verdict.host]
        reserved = self._reserved()
        runs = self.fleet.runs()
        latest = {(r.host, r.pid): r for r in runs if r.host in hit and r.start < struck_at + 0.1}
        recent = {run.id for run in latest.values() if (run.end or struck_at) > struck_at - 1}
        self.in_flight = (reserved | recent) - {run.id for run in runs if run.host not in hit}

    def _leave_the_hosts_alone(self, struck_at, end_fault):
        """P4 and P5: with nobody acting, the hosts are on one release, and the queues flow but
        for a safety hold."""
        fleet = self.fleet
        wait_for(lambda: not self._ours(), _PATIENCE, "deploykit's processes to leave the hosts")
        if end_fault:
            end_fault()
        wait_for(lambda: not fleet.paused(), _PATIENCE, "the pause to end")
        self.verdict.seconds_to_flow = time.time() - struck_at
        if self.cell.fault in (*OF_A_HOST, *OUTAGES):
            self._note_jobs_in_flight(struck_at)
        release = fleet.current(self.reachable[0])
        self._require_all_on(release)
        if not all(map(fleet.holds, self.reachable)):
            fleet.wait_for_jobs(fleet.push(), _PATIENCE)
        return release

    def _require_all_on(self, release):
        self.fleet.settle(or_held=True)
        for host in self.reachable:
            found = {self.fleet.current(host), *self.fleet.worker_releases(host)}
            assert found == {release}, f"{host} is on {found}, not on {release}"

    def _ours(self):
        """Agents, probes, migrations, and workers that wait in the gate with no hold."""
        return [
            (name, process.pid, process.name)
            for name in self.fleet.hosts
            for process in self.fleet.host(name).processes().values()
            if not (process.held and self.fleet.holds(name))
            if process.name.startswith("deploykit")
            or (process.name.startswith("php") and "queue:work" not in process.argv)
        ]

    def _wake_the_deployer(self, deploy, release):
        """It changes nothing more, and its exit code tells the truth."""
        fleet, verdict, switches = self.fleet, self.verdict, self.fleet.switches()
        for host in fleet.hosts:
            fleet.link(host).restore()
        result = deploy.wait(_PATIENCE)
        verdict.exit_code = code = result.exit_code
        verdict.held = any(map(fleet.holds, fleet.hosts))
        verdict.require(fleet.switches() == switches, "switched after the lease")
        verdict.require(not fleet.paused(), "left paused")
        self._require_all_on(release)
        truthful = {0, 6} if verdict.switched else {2, 4, 6}
        if self.cell.deploy == "blocked":
            truthful.add(3)
        if self.cell.fault is not kill_deployer:
            verdict.require(code in truthful, "wrong exit code", f"{code}, {verdict.switched=}")
            verdict.require(code == 6 or not verdict.held, "holds not told", f"exit {code}")
        if self.cell.fault in OF_A_HOST and verdict.switched and code != 0:
            named = verdict.host in str(result.json.get("error"))
            verdict.require(named, "the lost host was not named")
        if code == 0:
            behind = [host for host in fleet.hosts if fleet.current(host) != release]
            verdict.require(not behind, "success with a host on the old release", behind)

    def _check_waiting_job(self, surely_queued):
        """P2: the job that no worker takes is still there, and every host has its class."""
        fleet = self.fleet
        waiting = fleet.pending("parked")
        self.verdict.require(waiting or not surely_queued, "jobs lost", "the one that waits")
        for host in fleet.hosts:
            runnable = (fleet.shop(host) / f"releases/{fleet.current(host)}" / DOOMED).exists()
            self.verdict.require(runnable, "switched past the audit", host)

    def _recover(self, release):
        """The lock is free, a host that comes back joins the others, and a hold has a way out."""
        fleet, verdict = self.fleet, self.verdict
        if self.cell.fault is lose_host:
            fleet.power_on(verdict.host)
            fleet.settle(or_held=True)
        if verdict.held:
            shown = {hold["host"] for hold in self._run("status").json["holds"]}
            verdict.require(shown == set(filter(fleet.holds, fleet.hosts)), "holds not told", shown)
        result = self._run("recover")
        if verdict.held and result.exit_code == 6 and "deploykit deploy" in result.stderr:
            self._drop_reservations()  # or the migration would wait for them
            result = self._run("deploy")
        told_of_worker = verdict.out_of_sight and "out of sight" in result.stderr
        verdict.require(
            result.exit_code == 0 or told_of_worker, "recovery failed", result.exit_code
        )
        verdict.require(not fleet.paused(), "left paused")
        verdict.require(not any(map(fleet.holds, fleet.hosts)), "left held")
        fleet.assert_all_on(fleet.current("host1") if verdict.held else release)

    def _run(self, task):
        self.commands.append(self.fleet.start(task, queue=QUEUE))
        return self.commands[-1].wait()

    def _account_for_jobs(self):
        """P1 and P3."""
        fleet, verdict, queues = self.fleet, self.verdict, self.fleet.queues
        with contextlib.suppress(TimeoutError):
            wait_for(lambda: not fleet.pending() and self._reserved() <= self.in_flight, _PATIENCE)
        self._drop_reservations()
        stranded = self.stranded
        verdict.require(stranded <= self.in_flight, "jobs left reserved", stranded)
        ran = {run.id for run in fleet.runs()}
        jobs = {*queues.pushed, *(ran & set(queues.doubtful))}
        harm = fleet.harm(jobs)
        excused = set(stranded)
        for what, found in harm.items():
            apart = self.in_flight if what in ("failed", "never finished") else set()
            excused |= apart & set(found)
            for number in set(found) - apart:
                verdict.require(False, f"jobs {what}", found[number])
        for job in harm["failed"].values():  # being in flight is no excuse for this
            verdict.require("column" not in job.error.lower(), "jobs failed", job)
        gone = set(harm["never finished"]) - stranded - set(harm["failed"])
        verdict.require(not gone, "jobs lost", gone)
        verdict.jobs, verdict.in_flight = len(jobs), len(excused)
        fleet.clear_stamps()
        fleet.forget_failed_jobs()

    def _drop_reservations(self):
        self.stranded |= self._reserved()
        self.fleet.queues.drop_reservations()

    def _reserved(self):
        jobs = self.fleet.queues.reserved_payloads()
        return {id_in(job if isinstance(job, str) else job.decode()) for job in jobs}

    def describe(self):
        fleet = self.fleet
        hosts = [
            f"{host}: current {fleet.current(host)}, workers on {fleet.worker_releases(host)}, "
            f"holds {fleet.holds(host)}\n"
            + "".join(fleet.supervisor_log(host).splitlines(keepends=True)[-8:])
            for host in fleet.hosts
        ]
        return f"still running: {self._ours()}\n" + "".join(hosts)
