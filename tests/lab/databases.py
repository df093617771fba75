"""Real SQLite, MariaDB, MySQL and PostgreSQL, and a client that needs no Python driver."""

import contextlib
import itertools
import json
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from tests.lab.extras import unpacked
from tests.lab.host import UID, hand_over
from tests.lab.other_suites import ensure_mysql
from tests.lab.processes import Server, reserved_port, spawn
from tests.lab.root import in_root, php_shim
from tests.lab.support import write

ENGINES = ("sqlite", "mariadb", "mysql", "pgsql")
MYSQL = pytest.param("mysql", marks=pytest.mark.all_faults)
EACH_ENGINE = ("sqlite", "mariadb", MYSQL, "pgsql")  # as the parameters of a test
PACKAGES = ("dash", "mariadb-server-core", "postgresql", "util-linux")

_MYSQL_LOGIN = "CREATE USER IF NOT EXISTS shop;\nGRANT ALL ON *.* TO shop;\n"
_CLIENT = r"""
$connect = fn () => new PDO(...json_decode($argv[1]));
$pdo = $connect();
echo "{}\n";
while ($line = fgets(STDIN)) {
    [$sql, $values] = json_decode($line);
    try {
        ($query = ($pdo ??= $connect())->prepare($sql))->execute($values);
        echo json_encode(['rows' => $query->fetchAll(PDO::FETCH_NUM)]), "\n";
    } catch (PDOException $e) {
        $pdo = preg_match('/gone away|Lost connection/', $e->getMessage()) ? null : $pdo;
        echo json_encode(['error' => $e->getMessage()]), "\n";
    }
}"""


class SqlError(Exception):
    pass


def ensure_servers():
    return unpacked("databases", PACKAGES, f"shop:x:{UID}:{UID}::/:/bin/false\n")


class Databases:
    """A context manager. Each server starts when it is first needed. `mariadb` has its options."""

    def __init__(self, root, mariadb=()):
        self._mariadb = mariadb
        self._root, self._ports, self._names = root, {}, itertools.count(1)
        self._commands, self._servers = {}, {}

    def __enter__(self):
        self._cleanup = contextlib.ExitStack()
        folder = tempfile.TemporaryDirectory(prefix="databases-", dir="/srv")
        self._dir = Path(self._cleanup.enter_context(folder))
        hand_over(self._dir)
        self._dir.chmod(0o755)
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def create(self, engine):
        """A new, empty database."""
        name = f"shop{next(self._names)}"
        if engine == "sqlite":
            write(file := self._dir / name / "database.sqlite", "")
            hand_over(file.parent)
            return Database(self._root, engine, str(file))
        if engine not in self._ports:
            self._set_up(engine)
            self.start(engine)
        first = "postgres" if engine == "pgsql" else ""
        with Database(self._root, engine, first, self._ports[engine]).connect() as sql:
            sql(f"CREATE DATABASE {name}")
        return Database(self._root, engine, name, self._ports[engine])

    def _set_up(self, engine):
        servers = ensure_mysql() if engine == "mysql" else ensure_servers()
        data = self._dir / engine
        port = self._ports[engine] = self._cleanup.enter_context(reserved_port())
        data.mkdir(mode=0o700)
        hand_over(data, group_writes=False)
        user = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups", "--pdeathsig=KILL"]
        if engine == "pgsql":
            [folder] = servers.glob("usr/lib/postgresql/*/bin")
            programs = "/" / folder.relative_to(servers)
            init = [programs / "initdb", "-D", data, "--no-sync", "--no-locale", "-EUTF8"]
            subprocess.run(in_root(servers, *user, *init), check=True, capture_output=True, cwd="/")
            argv = [programs / "postgres", "-D", data, "-F", "-h127.0.0.1", f"-p{port}", "-k", data]
            argv += ["--shared_memory_type=mmap", "--dynamic_shared_memory_type=mmap"]
        elif engine == "mysql":
            argv = ["/usr/sbin/mysqld", "--no-defaults", f"--datadir={data}"]
            argv += ["--innodb-flush-method=nosync", "--innodb-redo-log-capacity=32M"]
            init = [*argv, "--initialize-insecure"]
            subprocess.run(in_root(servers, *user, *init), check=True, capture_output=True, cwd="/")
            # With --skip-grant-tables it would listen on no port.
            write(login := self._dir / "login.sql", _MYSQL_LOGIN)
            argv += [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={data}/socket"]
            argv += [f"--init-file={login}", "--mysqlx=OFF", "--secure-file-priv=NULL"]
            argv += ["--innodb-flush-log-at-trx-commit=2", "--sync-binlog=0"]
        else:
            argv = ["/usr/sbin/mariadbd", "--no-defaults", f"--datadir={data}", f"--port={port}"]
            argv += ["--bind-address=127.0.0.1", f"--socket={data}/socket", "--skip-grant-tables"]
            argv += ["--innodb-flush-log-at-trx-commit=2", "--innodb-log-file-size=16M"]
            argv += self._mariadb
        self._commands[engine] = ["env", "LC_ALL=C", *in_root(servers, *user, *argv)]

    def kill(self, engine):
        self._servers[engine].kill()

    def restart(self, engine):
        """Cleanly. A new MariaDB survives `kill` only after this."""
        self._servers[engine].process.terminate()
        self._servers[engine].process.wait()
        self.start(engine)

    def start(self, engine):
        """Starts its server, again after `kill`, on the same port and data."""
        port = self._ports[engine]
        server = self._servers[engine] = Server(self._commands[engine], self._dir / f"{engine}.log")
        self._cleanup.callback(server.kill)
        first = Database(self._root, engine, "postgres" if engine == "pgsql" else "", port)
        server.wait_for_port(port)
        server.wait_until(first.answers, f"{engine} to answer")


class Database:
    def __init__(self, root, engine, name, port=None):
        self.root, self.engine, self.name, self.port = root, engine, name, port

    @property
    def env(self):
        """What .env needs in order to use it."""
        env = {"DB_CONNECTION": self.engine, "DB_DATABASE": self.name}
        return env | ({"DB_PORT": self.port, "DB_USERNAME": "shop"} if self.port else {})

    def answers(self):
        with contextlib.suppress(SqlError), self.connect():
            return True

    @contextlib.contextmanager
    def connect(self):
        """Yields `sql(statement, *values)`, which gives rows and keeps to one session."""
        driver = self.engine.replace("mariadb", "mysql")
        place = f"host=127.0.0.1;port={self.port};dbname={self.name}" if self.port else self.name
        login = json.dumps([f"{driver}:{place}", "shop"])
        argv = [php_shim(self.root), "-dmemory_limit=-1", "-r", _CLIENT, login]
        turn = threading.Lock()
        with spawn(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as php:

            def sql(statement, *values):
                with turn:
                    print(json.dumps([statement, values]), file=php.stdin, flush=True)
                    answer = json.loads(php.stdout.readline())
                if "error" in answer:
                    raise SqlError(answer["error"])
                return answer["rows"]

            if php.stdout.readline() != "{}\n":
                raise SqlError(f"could not connect to {self.engine}")
            yield sql
