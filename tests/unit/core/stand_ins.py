"""Hosts that carry out an agent's steps in memory, around one queue store. Nothing is started."""

import json
import re
import time
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import msgspec

from deploykit.agent.client import Agent, ScriptFailed, StepFailed
from deploykit.agent.gate import GATED
from deploykit.app.client import ProbeError
from deploykit.backlog.backlog import Backlog
from deploykit.backlog.parking import NO_WAY, Parking
from deploykit.backlog.payload_rewriter import PayloadRewriter
from deploykit.backlog.rename_history import RenameHistory
from deploykit.errors import DeploykitError, HostLost, Interrupted
from deploykit.facts import CacheStore, QueueConnection, RedisServer, Settings
from deploykit.findings import Report
from deploykit.fleet.facts import FleetFacts
from deploykit.fleet.hosts import Fleet, Host
from deploykit.fleet.pauses import OperatorPauses
from deploykit.fleet.records import Actor
from deploykit.fleet.service import Service
from deploykit.playbook import HostSpec, Playbook, Queue
from deploykit.pools.inspecting import new_site
from deploykit.pools.leftovers.replacing import Leftovers
from deploykit.pools.leftovers.sight import Sight
from deploykit.releases.paths import Release, SitePaths
from deploykit.releases.survey import Survey, SurveyedRelease
from deploykit.rollout.failures import explain
from deploykit.rollout.hooks import HookRunner
from deploykit.rollout.migrating.migrations import Migrations
from deploykit.rollout.planning import token
from deploykit.rollout.preflight import Cleared
from deploykit.rollout.rollout import Rollout
from deploykit.rollout.sequence import go_live
from deploykit.workers.table import SIGCONT_BIT

ROOT = "/var/www/shop"
REDIS = RedisServer(host="127.0.0.1", port=6379, database=0, prefix="")


def settings(*, pausable=True):
    return Settings(
        laravel="13.0.0",
        base_path=f"{ROOT}/releases/1",
        default_connection="redis",
        connections={
            "redis": QueueConnection(name="redis", driver="redis", retry_after=90, redis=REDIS)
        },
        cache=CacheStore(name="redis", driver="redis", prefix="", redis=REDIS),
        pausable=pausable,
        restartable=True,
        pcntl=True,
        sqlite_files={},
    )


class Store:
    """What the hosts share. `log` has each thing that happened on any of them, in order."""

    def __init__(self, pausable):
        self.pausable = pausable
        self.log, self.reserved, self.record, self.paused = [], [], "missing", False
        self.down, self.refuses, self.looks = False, set(), 0
        self.at_look = {}  # what happens just before the look of that number

    def reserve(self, name, queue="default", seconds_left=60):
        names = json.dumps({"displayName": "App\\Jobs\\Export", "data": {"commandName": None}})
        job = {"queue": f"redis:{queue}", "id": name, "names": names, "expires": 1}
        self.reserved.append(job | {"seconds_left": seconds_left})

    def answer(self, host, question, arguments):
        if self.down or question in self.refuses:
            raise ProbeError("Connection refused")
        match question:
            case "reserved_jobs":
                self.looks += 1
                self.at_look.get(self.looks, lambda: None)()
                return {"reserved": list(self.reserved)}
            case "commit_record":
                self.record = arguments["to"] if self.record in arguments["from"] else self.record
                return self.record
            case "pause" | "resume":
                self.paused = question == "pause"
            case "restart":
                self.log.append(f"{host.name} restart")
                for other in self.hosts:
                    other.hear_restart()
            case "queue_counts" | "reservations" | "count_marked" | "pending_migrations":
                return []
            case "recent_failures" | "waiting_classes":
                return []
            case "park_marked":
                self.log.append(f"{host.name} park")
                return True
            case "count_parked":
                return [[]]
            case "settings":
                return msgspec.to_builtins(settings(pausable=self.pausable))
            case "horizon_balance_file":
                return "vendor/Balance.php" if host.horizon else None
            case "worker_commands" | "horizon_lacks":
                return []
            case "keep_pauses" | "retried_classes":
                return {}
        return None


class StandIn:
    """One host, and its agent. Its workers exit at the restart signal, unless they are `busy`."""

    def __init__(self, name, store, queues):
        self.name = self.host = name
        self.store, self.lost, self.current = store, None, "1"
        self.files, self.gated, self.busy = {}, False, set()
        self.fails = set()  # of: switch, migrate, put, and the text of a hook
        self.before = {}  # what happens just before each of those
        self.workers = {100 + n: (queue, "1") for n, queue in enumerate(queues)}
        self.horizon = False  # whether its master runs too
        self.jobs = {}  # what its workers have written to the watch's log
        self._ran, self._farewell = {}, []

    @property
    def holds(self):
        return sorted(it.reason for it in self.files.values())

    def hear_restart(self):
        for pid in [pid for pid, (_, on) in self.workers.items() if on and pid not in self.busy]:
            queue, _ = self.workers.pop(pid)
            self.workers[pid + 100] = queue, None if self.gated else self.current

    def lose_link(self):
        self.lost = HostLost(f"{self.name} closed the connection.", fix="Check the host.")

    def go_on_alone(self):
        self._do({"do": "attempt", "steps": self._farewell})

    request, app = Agent.request, Agent.app

    def boot(self, name, *_):
        return self.app(name)

    def send(self, *plan, **_):
        reply = Future()
        try:
            if self.lost:
                raise self.lost
            results = self._all(plan)
            if self.lost:
                raise self.lost
            reply.set_result(results)
        except (HostLost, ProbeError, StepFailed) as error:
            reply.set_exception(error)
        return reply

    def _all(self, steps):
        return [self._do(step) for step in steps]

    def _do(self, step):
        return getattr(self, f"do_{step['do']}", lambda _: None)(SimpleNamespace(**step))

    def _error_of(self, steps):
        try:
            self._all(steps)
        except (ProbeError, StepFailed) as error:
            return error
        return None

    def _happen(self, what):
        self.before.pop(what, lambda: None)()
        if what in self.fails:
            raise ScriptFailed(f"{what} failed")
        self.store.log.append(f"{self.name} {what}")

    def do_when_alone(self, step):
        self._farewell = step.steps

    def do_attempt(self, step):
        return [str(error) for inner in step.steps if (error := self._error_of([inner]))]

    do_within = do_attempt

    def do_rescue(self, step):
        if error := self._error_of(step.steps):
            self._do({"do": "attempt", "steps": step.otherwise})
        return error and str(error)

    def do_branch(self, step):
        value = step.on if isinstance(step.on, str) else self._do(step.on)
        return [value, self._all(step.cases.get(value, ()))]

    def do_once(self, step):
        if step.name not in self._ran:
            self._ran[step.name] = self.send_alone(step.step)
        return self._ran[step.name].result()

    def send_alone(self, step):
        outcome = Future()
        try:
            outcome.set_result(self._do(step))
        except (ProbeError, StepFailed) as error:
            outcome.set_exception(error)
        return outcome

    def do_until(self, step):
        outcome = self.send_alone(step.step)
        if outcome.exception() and not getattr(step, "rethrow", False):
            return step.otherwise
        assert outcome.result() in step.among, f"{self.name} would wait for ever"
        return outcome.result()

    def do_expect(self, step):
        value = self._all(step.steps)[-1]
        if not re.fullmatch(step.pattern, value if isinstance(value, str) else json.dumps(value)):
            raise StepFailed(f"unexpected answer: {value}")
        return value

    def do_only_additions(self, _):
        return "other"  # like `statement_log`, which finds no log

    def do_poll(self, step):
        return self._do(step.step)

    def do_ask(self, step):
        return self.store.answer(self, step.question, step.arguments)

    def do_run(self, step):
        text = step.script.text
        if "mv -fT" in text:
            self._happen("switch")
            self.current = "2"
        elif getattr(step, "stream", False):
            last = text.strip().splitlines()[-1]
            self._happen("migrate" if "migrate" in last else last)
        return {"status": 0, "output": ""}

    def do_put(self, step):
        self._happen("put")
        self.files[step.path] = step.content

    def do_read_all(self, _):
        return [[Path(at).name, msgspec.json.encode(it).decode()] for at, it in self.files.items()]

    def do_extend(self, step):
        self.gated |= step.path.endswith("/gate")

    def do_or_none(self, step):
        return self._all(step.steps)[-1]

    def do_look_at_jobs(self, _):
        time.sleep(0.001)
        return {"workers": len(self.workers), "idle": 60, **self.jobs}

    def do_park_stopped(self, step):
        self._happen("park " + " ".join(step.classes))
        self.jobs["verdicts"] = dict.fromkeys(step.classes, "parked")

    def do_remove(self, step):
        self.files.pop(step.path, None)
        if step.path.endswith("/gate") and self.gated:
            self.gated = False
            self.store.log.append(f"{self.name} open")
            for pid, (queue, on) in self.workers.items():
                if all(queue in hold.spared for hold in self.files.values()):
                    self.workers[pid] = queue, on or self.current

    def do_await_exit(self, _):
        time.sleep(0.001)

    def do_ended(self, step):
        return [pid for pid in step.pids if pid not in self.workers]

    def do_processes(self, step):
        def row(pid, queue, release):
            folder = f"{ROOT}/releases/{release or self.current}"
            argv = ["php", f"{ROOT}/current/artisan", "queue:work", f"--queue={queue}"]
            return {
                "pid": pid,
                "ppid": 1,
                "name": "php" if release else GATED,
                "argv": [*argv, "--max-jobs=1000"],  # so that one look shows it to be back
                "started": 1,
                "age": 60,
                "folder": folder,
                "files": [f"{folder}/artisan"],
                "caught": SIGCONT_BIT if release else 0,
            }

        workers = self.workers if "artisan" in step.pattern else {}
        master = row(50, "", "1") | {"argv": ["php", f"{ROOT}/current/artisan", "horizon"]}
        return [row(pid, *worker) for pid, worker in workers.items()] + [master] * self.horizon


class World:
    """Each argument is a host, as the queues of its workers."""

    def __init__(self, *crews, pausable=True, drain_timeout=5, **keys):
        self.store, self.events = Store(pausable), []
        self._in_place, self._horizon = keys.pop("in_place", False), keys.pop("horizon", False)
        self.hosts = [StandIn(f"host{n}", self.store, it) for n, it in enumerate(crews, 1)]
        self.store.hosts, self.log = self.hosts, self.store.log
        specs = tuple(HostSpec(host=it.name, path=ROOT) for it in self.hosts)
        queue = Queue(drain_timeout=drain_timeout, let_finish=keys.pop("let_finish", ()))
        playbook = Playbook(file=Path("shop.toml"), hosts=specs, queue=queue, **keys)
        self.fleet = Fleet(playbook, self.events.append)
        self.sites = [self._site(*it) for it in zip(specs, self.hosts, strict=True)]
        self.fleet.hosts = [site.host for site in self.sites]
        candidate = self.hosts[0].app("candidate")
        readers = [SimpleNamespace(names=["redis"], count=lambda: 0)]
        new_settings = {site: site.settings for site in self.sites}
        self.facts = FleetFacts(self.sites, candidate, ["redis"], [], readers, new_settings, {})
        self.facts.service = Service.of(self.sites)

    def _site(self, spec, agent):
        host = Host(spec, None, agent, lambda line: None)
        host.survey = Survey(ROOT, "1", (SurveyedRelease("1", "a" * 40, True, False),))
        host.paths, agent.horizon = SitePaths(ROOT, self._in_place), self._horizon
        site = new_site(host)
        site.use_store_of(f"{ROOT}/releases/1")
        site.processes.look_again()
        return site

    def rollout(self, *, migrations=(), harmed=False, action="rollback"):
        """Towards release 2. With `harmed`, a waiting job has to be parked."""
        fleet, facts, actor = self.fleet, self.facts, Actor.now(action)
        release = Release("2", "b" * 40)
        auditor = SimpleNamespace(
            rewriter=PayloadRewriter((), facts.candidate),
            run=lambda consider: self.log.append("deployer audit") or Report(),
            classes_at_risk=frozenset({"App\\Jobs\\Export"} if harmed else ()),
            may_harm_stragglers=harmed,
        )
        pending = Migrations(fleet, facts, release, list(migrations), actor)
        backlog = Backlog(
            fleet,
            facts,
            auditor,
            Parking(fleet, facts, NO_WAY, dry_run=False),
            actor.action,
            Leftovers(fleet, [Sight(site, fleet.playbook, "2") for site in self.sites]),
            migrates=pending.in_window,
        )
        if harmed:
            backlog.parking.marks.add("redis:default", "a", awaited=False)
        backlog.audit()
        hooks, pauses = (
            HookRunner(fleet, actor, release),
            OperatorPauses(facts.leader, token(actor)),
        )
        return Rollout(
            actor, release, Cleared(backlog, pending, ()), hooks, pauses, RenameHistory()
        )

    def deploy(self, **how):
        """Gives the outcome, or the error as a person would get it."""
        rollout = self.rollout(**how)
        try:
            return go_live(rollout)
        except (DeploykitError, Interrupted) as error:
            return explain(error, self.fleet, rollout, [], dry_run=False)

    def happened(self, *kinds):
        return [entry for entry in self.log if entry.partition(" ")[2] in kinds]
