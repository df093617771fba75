"""One deploy under load, one fault, and a check of every promise afterwards."""

import contextlib
import http.server
import itertools
import sqlite3
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from tests.lab.faults import kill_deployer, lose_host, restart_redis
from tests.lab.fleet import QUEUE_PREFIX, Fleet
from tests.lab.jobs import id_in, payload
from tests.lab.support import in_background, read, wait_for

LEASE = 6
_PATIENCE = 45  # for what should take at most LEASE; the time it did take is reported
_STEPWISE = Path(__file__).with_name("stepwise.py")
_DOOMED = "app/Jobs/Doomed.php"
_PARKED = QUEUE_PREFIX + "parked"  # no worker serves it


@dataclass
class Verdict:
    """`broken` holds (what, evidence) pairs. It is empty when every promise held."""

    host: str = ""  # the one that a fault of one host struck
    exit_code: int | None = None
    switched: bool = False
    jobs: int = 0
    in_flight: int = 0  # jobs that the struck host or Redis itself interrupted
    seconds_to_flow: float | None = None  # from the fault until the hosts had settled it
    broken: list = field(default_factory=list)
    output: str = ""

    def require(self, holds, what, evidence=""):
        if not holds:
            self.broken.append((what, str(evidence)))

    def explain(self):
        return "".join(f"{what}: {evidence}\n" for what, evidence in self.broken) + self.output


class _Healthy(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def proving_ground(root):
    files = {_DOOMED: Fleet.job_source("Doomed")}
    with (
        Fleet(root, hosts=3, workers=(2, 1, 1), durable=True, rtt_ms=20, files=files) as fleet,
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Healthy) as health,
    ):
        in_background(health.serve_forever, 0.05)
        try:
            yield Ground(fleet, f"http://127.0.0.1:{health.server_port}/")
        finally:
            health.shutdown()


class Ground:
    """A fleet that is ready for another trial after each one in which the promises held."""

    def __init__(self, fleet, health_url):
        self.fleet, self._health_url = fleet, health_url
        self._numbers = itertools.count(1)

    def start(self, kind, step="none"):
        """Starts one of the deploys of `faults.STEPS`. Returns it and its stepwise folder."""
        fleet, keys = self.fleet, {}
        fleet.settle()
        fleet.redis.delete(_PARKED, "late")
        files = {_DOOMED: fleet.job_source("Doomed")}
        if kind == "blocked":
            fleet.commit(files)
            fleet.commit(delete=[_DOOMED])
            fleet.redis.rpush("late", payload("Doomed", 1, queue="parked"))
            arrive = f"valkey-cli -p {fleet.redis_port} rename late {_PARKED}"
            keys["hooks"] = {"before_pause": [{"run": arrive, "once": True}]}
        else:
            fleet.redis.rpush(_PARKED, payload("Doomed", 1, queue="parked"))
            if kind == "full":
                files |= fleet.migration(next(self._numbers), ms=300)
                points = ("before_switch", "after_switch", "after_resume")
                keys["hooks"] = {point: ["sleep 0.05"] for point in points}
                keys["health_url"] = self._health_url
            fleet.commit(files)
        folder = Path(tempfile.mkdtemp(dir=fleet.dir))
        playbook = fleet.playbook(queue={"lease": LEASE}, **keys)
        argv = (sys.executable, "-P", _STEPWISE, folder, step, "deploy", "--playbook", playbook)
        return fleet.launch(*argv, "--json"), folder

    def trial(self, cell, chance):
        trial = _Trial(self, cell, chance)
        try:
            trial.run()
        except (AssertionError, TimeoutError) as problem:
            trial.verdict.require(False, "did not settle", f"{problem}\n{trial.describe()}")
        trial.verdict.output = "\n".join(one.output for one in trial.commands)
        return trial.verdict


def steps_in(folder):
    return read(folder / "steps").split()


class _Trial:
    def __init__(self, ground, cell, chance):
        self.ground, self.fleet, self.cell, self.chance = ground, ground.fleet, cell, chance
        self.verdict = Verdict(host=chance.choice(self.fleet.hosts))
        self.commands = []
        self.in_flight = set()

    def run(self):
        fleet, old = self.fleet, self.fleet.current("host1")
        with fleet.producing(every=0.04, ms=40):
            deploy, folder = self.ground.start(self.cell.deploy, self.cell.step)
            self.commands.append(deploy)
            struck_at = self._strike(deploy, folder)
            release = self._leave_the_hosts_alone(struck_at)
            self.verdict.switched = release != old
            self._wake_the_deployer(deploy, release)
        self._account_for_jobs()
        self._check_waiting_job(release)
        self._recover(release)

    def _strike(self, deploy, folder):
        fleet, cell = self.fleet, self.cell
        while cell.step not in steps_in(folder):
            assert deploy.running, f"the deploy ended before its step {cell.step}"
            time.sleep(0.002)
        time.sleep(cell.moment(self.chance))
        struck_at = time.time()
        cell.fault(fleet, deploy, self.verdict.host, self.chance)
        (folder / "struck").touch()
        if cell.fault in (lose_host, restart_redis):
            self._note_jobs_in_flight(struck_at)
        return struck_at

    def _note_jobs_in_flight(self, struck_at):
        """Those that are reserved now, or whose worker may have been acknowledging them."""
        hit = self.fleet.hosts if self.cell.fault is restart_redis else [self.verdict.host]
        reserved = self._reserved()
        runs = self.fleet.runs()
        latest = {(r.host, r.pid): r for r in runs if r.host in hit and r.start < struck_at}
        recent = {run.id for run in latest.values() if (run.end or struck_at) > struck_at - 1}
        self.in_flight = (reserved | recent) - {run.id for run in runs if run.host not in hit}

    def _leave_the_hosts_alone(self, struck_at):
        """P4 and P5: with nobody acting, the queues flow and the hosts are on one release."""
        fleet = self.fleet
        wait_for(lambda: not self._ours(), _PATIENCE, "deploykit's processes to leave the hosts")
        wait_for(lambda: not fleet.paused(), _PATIENCE, "the pause to end")
        self.verdict.seconds_to_flow = time.time() - struck_at
        release = next(fleet.current(host) for host in fleet.hosts if fleet.host(host).up)
        fleet.assert_all_on(release)
        fleet.wait_for_jobs(fleet.push(), _PATIENCE)
        return release

    def _ours(self):
        """Agents, probes, migrations and workers that wait in the gate."""
        return [
            (name, process.pid, process.name)
            for name in self.fleet.hosts
            for process in self.fleet.host(name).processes().values()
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
        verdict.require(fleet.switches() == switches, "switched after the lease")
        verdict.require(not fleet.paused(), "left paused")
        fleet.assert_all_on(release)
        truthful = {0, 6} if verdict.switched else {2, 4, 6}
        if self.cell.deploy == "blocked":
            truthful.add(3)
        if self.cell.fault is not kill_deployer:
            verdict.require(code in truthful, "wrong exit code", f"{code}, {verdict.switched=}")
        if self.cell.fault is lose_host and verdict.switched and code != 0:
            named = verdict.host in str(result.json.get("error"))
            verdict.require(named, "the lost host was not named")
        if code == 0:
            behind = [host for host in fleet.hosts if fleet.current(host) != release]
            verdict.require(not behind, "success with a host on the old release", behind)

    def _account_for_jobs(self):
        """P1 and P3."""
        fleet, verdict, queues = self.fleet, self.verdict, self.fleet.queues

        def idle():
            running = [run for run in fleet.runs() if not run.end and fleet.host(run.host).up]
            return not fleet.pending() and not running and self._reserved() <= self.in_flight

        with contextlib.suppress(TimeoutError):
            wait_for(idle, _PATIENCE)
        stranded = self._reserved()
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
        gone = set(harm["never finished"]) - stranded - set(harm["failed"])
        verdict.require(not gone, "jobs lost", gone)
        verdict.jobs, verdict.in_flight = len(jobs), len(excused)

        fleet.clear_stamps()
        fleet.redis.delete(QUEUE_PREFIX + "default:reserved")
        with contextlib.closing(sqlite3.connect(fleet.database, 60)) as database, database:
            database.execute("DELETE FROM failed_jobs")

    def _reserved(self):
        return {id_in(job.decode()) for job in self.fleet.queues.reserved_payloads()}

    def _check_waiting_job(self, release):
        """P2: the parked job is still there, and no host has switched away from its class."""
        fleet = self.fleet
        waiting = fleet.redis.llen(_PARKED) + fleet.redis.llen("late")
        self.verdict.require(waiting == 1, "jobs lost", "the parked one")
        for host in fleet.hosts:
            runnable = (fleet.shop(host) / f"releases/{fleet.current(host)}" / _DOOMED).exists()
            self.verdict.require(runnable, "switched past the audit", f"{host} to {release}")

    def _recover(self, release):
        """The lock is free, and a host that comes back joins the others."""
        fleet = self.fleet
        if self.cell.fault is lose_host:
            fleet.power_on(self.verdict.host)
            fleet.settle(or_held=True)
        self.commands.append(fleet.start("recover", queue={"lease": LEASE}))
        code = self.commands[-1].wait().exit_code
        self.verdict.require(code == 0, "recover failed", code)
        self.verdict.require(not fleet.paused(), "left paused")
        fleet.assert_all_on(release)

    def describe(self):
        fleet = self.fleet
        hosts = [
            f"{host}: current {fleet.current(host)}, workers on {fleet.worker_releases(host)}\n"
            + "".join(fleet.supervisor_log(host).splitlines(keepends=True)[-8:])
            for host in fleet.hosts
        ]
        return f"paused: {fleet.paused()}; still running: {self._ours()}\n" + "".join(hosts)
