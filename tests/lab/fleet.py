"""A throw-away fleet of Laravel hosts on loopback.

    with Fleet(root, hosts=2, workers=2) as fleet:
        fleet.commit({"app/Jobs/Other.php": fleet.job_source("Other")})
        with fleet.producing(every=0.01, ms=20):
            result = fleet.deploy(queue={"lease": 3})
        fleet.assert_jobs_unharmed()

The hosts share the clock, the loopback network, /srv, one Valkey and one SQLite database. They
are addressed by name: "host1", "host2" and so on.
"""

import contextlib
import itertools
import os
import shutil
import sqlite3
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from tests.lab import history, repository
from tests.lab.deployer import DEPLOYKIT, Running, toml
from tests.lab.host import Host, Process, hand_over, keygen
from tests.lab.jobs import CACHE_PREFIX, PAUSE_KEY, QUEUE_PREFIX, RESTART_KEY, Queues
from tests.lab.processes import parents
from tests.lab.root import ensure_root
from tests.lab.support import APP, DEPLOY_PATH, settings, wait_for, write
from tests.lab.systemd import boot_with_systemd
from tests.lab.valkey import Valkey
from tests.lab.web import install_web

__all__ = ["CACHE_PREFIX", "DEPLOY_PATH", "PAUSE_KEY", "QUEUE_PREFIX", "RESTART_KEY", "Fleet"]
_STORAGE = ("app/public", "logs", "framework/cache/data", "framework/sessions", "framework/views")


@dataclass(frozen=True, kw_only=True)
class Options:
    hosts: int = 2
    suite: str | None = None  # of the hosts' root, if not the usual one; see `versions`
    workers: int | tuple[int, ...] = 2  # for each of `queues`; a tuple gives each host its own
    queues: tuple[str, ...] = ("default",)  # a Supervisor program each, such as "high,default"
    worker_args: str = "--sleep=0.2"
    worker_user: str = "deploy"  # another, such as www-data, joins the group `deploy`
    program: dict = field(default_factory=dict)  # Supervisor settings, such as "command"
    supervisorctl: bool = False  # whether `deploy` may use it, besides root
    env: dict = field(default_factory=dict)  # overrides for shared/.env
    files: dict = field(default_factory=dict)  # added to the app's first commit
    host_files: dict = field(default_factory=dict)  # added to each host, such as "etc/motd"
    units: dict | None = None  # systemd runs these, as the first process; see `systemd`
    hidepid: bool = False  # each user sees only its own processes
    empty: bool = False  # the hosts have only shared/.env; see `start_workers`
    password: str | None = None  # of Valkey
    durable: bool = False  # Valkey runs with `appendfsync always`
    rtt_ms: float = 0  # added to SSH
    web: bool = False  # nginx and PHP-FPM on each host; see `urls`
    web_user: str = "www-data"
    web_realpath: bool = True  # whether nginx resolves `current` for PHP-FPM


class Fleet:
    """A context manager that takes `Options`. On entry the workers run release "1"."""

    job_source = staticmethod(repository.job_source)
    migration = staticmethod(repository.migration)

    def __init__(self, root, **options):
        self.root, self.options = root, Options(**options)
        self.hosts = [f"host{n + 1}" for n in range(self.options.hosts)]
        workers = self.options.workers
        counts = [workers] * len(self.hosts) if isinstance(workers, int) else workers
        self._workers = dict(zip(self.hosts, counts, strict=True))
        self._playbooks = itertools.count(1)
        self.urls = {}

    def __enter__(self):
        with contextlib.ExitStack() as self._cleanup:
            self._start_shared_parts()
            self._hosts = {name: self._lay_out(name) for name in self.hosts}
            self._start_hosts()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def _start_shared_parts(self):
        options = self.options
        self.dir = Path(tempfile.mkdtemp(prefix="fleet-", dir="/srv"))
        self._cleanup.callback(shutil.rmtree, self.dir, ignore_errors=True)
        self.dir.chmod(0o755)
        self.ssh_config, self.known_hosts = self.dir / "ssh_config", self.dir / "known_hosts"
        self.identity, self.ssh_ports = self.dir / "id_ed25519", {}
        self._public_key = keygen(self.identity)
        self.database = self.dir / "db/database.sqlite"
        write(self.database, "")
        hand_over(self.database.parent)

        self.valkey = Valkey(self.root, password=options.password, durable=options.durable)
        self.redis_port = self._cleanup.enter_context(self.valkey).port
        self.redis, self.cache = self.valkey.client(0), self.valkey.client(1)
        self.queues = Queues(self.redis)
        self.push, self.producing = self.queues.push, self.queues.producing
        self.pending, self.reserved = self.queues.pending, self.queues.reserved

        self._repository = repository.Repository(self.dir / "repo", options.files)
        self.repo = self._repository.dir  # the hosts clone it by this same path
        self.commit, self.git = self._repository.commit, self._repository.git

    def _lay_out(self, name):
        options = self.options
        root = ensure_root(options.suite) if options.suite else self.root
        host = Host(name, root, self.dir / name, self._cleanup)
        members = {options.worker_user}
        if options.web:
            self.urls[name] = install_web(host, self.root, options.web_user, options.web_realpath)
            if not options.empty:  # there, giving the web user access is the deploy's job
                members.add(options.web_user)
        host.set_up_ssh(self._public_key, members, options.rtt_ms)
        self.ssh_ports[name] = port = host.link.port
        with self.known_hosts.open("a") as known, self.ssh_config.open("a") as config:
            known.write(f"[127.0.0.1]:{port} {host.key}")
            config.write(
                f"Host {name}\n  HostName 127.0.0.1\n  Port {port}\n  User deploy\n"
                f"  IdentityFile {self.identity}\n  IdentitiesOnly yes\n  BatchMode yes\n"
                f"  UserKnownHostsFile {self.known_hosts}\n  StrictHostKeyChecking yes\n"
            )
        host.install("etc/supervisor/conf.d/shop.conf", self._supervisor_conf(name))
        for path, text in options.host_files.items():
            host.install(path, text)
        if options.units is not None:
            boot_with_systemd(host, options.units, self._cleanup)
        if options.hidepid:
            host.start = '\nmount -o remount,hidepid=2 "$view/proc"' + host.start
        write(host.shop / "shared/.env", self._dotenv())
        if not options.empty:
            storage = host.shop / "shared/storage"
            for folder in _STORAGE:
                (storage / folder).mkdir(parents=True)
            (host.shop / "current").symlink_to("releases/1")
        hand_over(host.shop)
        return host

    def _dotenv(self):
        env = dict(line.split("=", 1) for line in (APP / "env.example").read_text().splitlines())
        env |= {"REDIS_PORT": self.redis_port, "DB_DATABASE": self.database}
        if self.options.password:
            env["REDIS_PASSWORD"] = f"'{self.options.password}'"
        return settings(env | self.options.env)

    def _supervisor_conf(self, host):
        options = self.options
        text = "[unix_http_server]\nchown=deploy\n" if options.supervisorctl else ""
        for names in options.queues if self._workers[host] else ():
            work = f"queue:work redis --queue={names} {options.worker_args}"
            program = {
                "command": f"php {DEPLOY_PATH}/current/artisan {work}",
                "process_name": "%(program_name)s_%(process_num)02d",
                "numprocs": self._workers[host],
                "user": options.worker_user,
                "autostart": not options.empty,
                "autorestart": "true",
            }
            text += f"[program:shop-{names.replace(',', '-')}]\n"
            text += settings(program | options.program).replace("{queues}", names)
        return text

    def _start_hosts(self):
        if not self.options.empty:
            self.stage("1")
        watcher = history.SwitchWatcher(self._hosts.values())
        self._cleanup.callback(watcher.close)
        self.switches = watcher.switches  # each change of `current`, with its host and time
        for host in self._hosts.values():
            host.power_on()
        for host in self._hosts.values():
            host.wait_until_up()
        if not self.options.empty:
            self.artisan(self.hosts[0], "migrate", "--force")
            self.settle()

    # Hosts, from outside

    def host(self, name):
        return self._hosts[name]

    def link(self, host):
        """The host's SSH link: `silence()`, `cut()`, `restore()` and `rtt_ms`."""
        return self.host(host).link

    def shop(self, host):
        """The host's /var/www/shop."""
        return self.host(host).shop

    def current(self, host):
        """The name of the release that `current` points to."""
        return self.host(host).current()

    def releases(self, host):
        return sorted(folder.name for folder in self.shop(host).glob("releases/*"))

    def stage(self, name, revision="main"):
        """Puts a revision in releases/<name> on every host, without switching."""
        for host in self.hosts:
            release = self.shop(host) / "releases" / name
            self._repository.export(revision, release)
            for shared in (".env", "storage"):
                (release / shared).symlink_to(f"../../shared/{shared}")
            hand_over(release.parent)

    def command(self, host, *argv, **options):
        """The command line that runs `argv` on a host, for use with Popen."""
        return self.host(host).command(*argv, **options)

    def run(self, host, *argv, **options):
        return self.host(host).run(*argv, **options)

    def artisan(self, host, *args, release=None, check=True):
        folder = f"releases/{release}" if release else "current"
        return self.run(host, "php", f"{DEPLOY_PATH}/{folder}/artisan", *args, check=check)

    def power_off(self, host):
        """Its connections close at once. Silence its link first if nobody is to be told."""
        self.host(host).power_off()

    def power_on(self, host):
        self.host(host).power_on()
        self.host(host).wait_until_up()

    # Workers

    def start_workers(self):
        """Has Supervisor start the workers that it has not, or has given up on."""
        for host in self.hosts:
            if self._workers[host] and self.host(host).up:
                self.run(host, "supervisorctl", "start", "all", user="root", check=False)
        self.settle()

    def settle(self, timeout=60, or_held=False):
        """Waits until every worker has booted and Supervisor counts it as RUNNING."""

        def settled(host):
            expected = self._workers[host.name] * len(self.options.queues)
            return not (host.up and expected) or len(host.running_workers(or_held)) == expected

        try:
            wait_for(lambda: all(map(settled, self._hosts.values())), timeout, "the workers to run")
        except TimeoutError as late:
            for host in itertools.filterfalse(settled, self._hosts.values()):
                late.add_note(f"Supervisor on {host.name}:\n{host.supervisor_log()[-2000:]}")
            raise

    def wait_until_asleep(self):
        """A worker that has only just reached its loop has yet to make its first pop."""
        hosts = self._hosts.values()
        wait_for(lambda: all(it.asleep() for host in hosts for it in host.workers().values()))

    def wait_until_held(self, host, workers):
        """Waits until exactly so many of its workers are in the gate."""

        def held():
            return sum(it.held for it in self.host(host).workers().values())

        wait_for(lambda: held() == workers, what=f"{workers} held workers on {host}")

    def start_held_migration(self, number=1, **keys):
        """Starts a deploy, and returns it once that migration runs. It does until `let_go`."""
        self.hold(number)
        deploy = self.start(**keys)
        deploy.wait_until(lambda: number in [it.id for it in self.runs("migrations")])
        return deploy

    def start_scheduler(self, host, until=None):
        """Starts `schedule:run` as cron would, and returns it once it waits in the gate."""

        def held():
            return any(Process(pid).held for pid, up in parents().items() if up == cron.process.pid)

        artisan = f"{DEPLOY_PATH}/current/artisan"
        cron = self.launch(*self.command(host, "php", artisan, "schedule:run"))
        cron.wait_until(until or held, "the scheduler to start")
        return cron

    def wait_until_left_alone(self):
        """Until no host that is up runs an agent."""

        def agents(host):
            return [it for it in host.processes().values() if "// deploykit agent" in str(it.argv)]

        wait_for(lambda: not any(map(agents, self._hosts.values())), what="the agents to end")

    def holds(self, host):
        """The names of its safety holds' files."""
        return sorted(it.name for it in self.shop(host).glob(".deploykit/holds/*.json"))

    def start_worker_out_of_sight(self, host):
        """On the host's files but not among its processes, as in a container."""
        work = f"php {DEPLOY_PATH}/current/artisan queue:work --sleep=0.2"
        loop = f"while :; do {work}; sleep 0.2; done"
        return self.launch(*(it for it in self.command(host, "sh", "-c", loop) if it != "--pid"))

    def worker_pids(self, host):
        return sorted(self.host(host).workers())

    def worker_releases(self, host):
        """For each worker in its loop, the release that it loaded."""
        return [one.release() for one in self.host(host).workers().values() if one.looping]

    def assert_all_on(self, release):
        """Every host that is up has this release as `current`, and all its workers run it."""
        self.settle()
        for host in self.hosts:
            if self.host(host).up:
                found = {self.current(host), *self.worker_releases(host)}
                assert found == {release}, f"{host} is on {found}, not on {release}"

    def signal(self, host, pid, number):
        os.kill(self.host(host).processes()[pid].outside_pid, number)

    def supervisor_log(self, host):
        return self.host(host).supervisor_log()

    # Jobs. See also push, producing, pending and reserved, which are those of `Queues`.

    def paused(self):
        """Whether all queues are paused in the Valkey cache store."""
        return bool(self.cache.exists(PAUSE_KEY))

    def hold(self, number):
        """Keeps the job or migration with this id from ending until `let_go`."""
        for host in self.hosts:
            (self.shop(host) / f"shared/storage/hold-{number}").touch()

    def let_go(self, number):
        for host in self.hosts:
            (self.shop(host) / f"shared/storage/hold-{number}").unlink(missing_ok=True)

    def start_held_job(self, queue="default", job="Stamp"):
        """Returns its `Stamp` once a worker is running it. It runs until `finish`."""
        number = self.queues.new_id()
        self.hold(number)
        self.push(queue=queue, job=job, ids=[number])
        return wait_for(lambda: [r for r in self.runs() if r.id == number], what="a held job")[0]

    def finish(self, held):
        self.let_go(held.id)
        return self.wait_for_jobs([held.id])[0]

    def runs(self, log="jobs"):
        """Every run that started, finished or not, of "jobs" or "migrations"."""
        return history.read_runs(self._hosts.values(), log)

    def stamps(self):
        """Every finished run of a job."""
        return [run for run in self.runs() if run.end]

    def clear_stamps(self):
        """Forgets the jobs so far. Call it while none is waiting or running."""
        self.queues.pushed.clear()
        for host in self._hosts.values():
            with contextlib.suppress(FileNotFoundError):
                os.truncate(history.stamp_file(host, "jobs"), 0)

    def wait_for_jobs(self, ids, timeout=60):
        """Returns their runs, once each has finished."""
        wanted = set(ids)
        wait_for(lambda: wanted <= {run.id for run in self.stamps()}, timeout, "the jobs to end")
        return [run for run in self.stamps() if run.id in wanted]

    def failed_jobs(self):
        return history.read_failed_jobs(self.database)

    def stall(self, since, until, ids=None):
        """The longest time in the span for which no job started, fleet-wide."""
        wanted = None if ids is None else set(ids)
        starts = [run.start for run in self.runs() if wanted is None or run.id in wanted]
        return history.longest_gap(starts, since, until)

    def forget_failed_jobs(self):
        with contextlib.closing(sqlite3.connect(self.database, 60)) as database, database:
            database.execute("DELETE FROM failed_jobs")

    def harm(self, ids):
        return history.harm(
            set(ids), self.runs(), self.runs("migrations"), self.switches(), self.failed_jobs()
        )

    def assert_jobs_unharmed(self, ids=None, timeout=60):
        """Waits for the jobs, by default all that were pushed. Each must have run exactly once
        and in full: not during a migration, nor on the old release after a host had switched."""
        wanted = set(self.queues.pushed if ids is None else ids)
        assert wanted, "no job was pushed"

        def unfinished():
            return wanted - {run.id for run in self.stamps()}

        with contextlib.suppress(TimeoutError):
            wait_for(lambda: self.failed_jobs() or not unfinished(), timeout)
        found = [
            f"{len(jobs)} {what}, such as {next(iter(jobs.values()))}"
            for what, jobs in self.harm(wanted).items()
            if jobs
        ]
        assert not found, f"Of {len(wanted)} jobs: " + "; ".join(found)

    # deploykit

    def playbook(self, **keys):
        """Writes a playbook for this fleet. None leaves a key out: `build=None` is the default
        build, where the lab's own does nothing."""
        defaults = {
            "repository": self.repo,
            "ref": "main",
            "path": DEPLOY_PATH,
            "hosts": self.hosts,
            "ssh_config": self.ssh_config,
            "build": ["true"],
        }
        path = self.dir / f"playbook-{next(self._playbooks)}.toml"
        path.write_text(toml(defaults | keys))
        return path

    def launch(self, *argv, env=None):
        """Starts any command in the fleet's folder. It is killed when the fleet goes."""
        running = Running(argv, self.dir, env)
        self._cleanup.callback(running.kill)
        return running

    def deploykit(self, *argv, env=None):
        """Runs `deploykit` with exactly these arguments."""
        return self.launch(DEPLOYKIT, *argv, env=env).wait()

    def start(self, task="deploy", *args, **keys):
        """Starts `deploykit TASK --json` in the background, with a playbook made of `keys`."""
        return self.launch(DEPLOYKIT, task, "--playbook", self.playbook(**keys), "--json", *args)

    def deploy(self, *args, **keys):
        return self.start("deploy", *args, **keys).wait()
