"""A real Valkey server on a loopback port."""

import contextlib
import tempfile
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.lab.processes import Server, reserved_port
from tests.lab.root import in_root


class Valkey:
    """A context manager.

    password  required of every client
    durable   `appendfsync always`, so that what was acknowledged survives `kill()`
    program   redis-server, with the folder of `ensure_extras` as the root
    args      more options for valkey-server
    """

    def __init__(self, root, *, password=None, durable=False, args=(), program="valkey-server"):
        self.password, self._program = password, program
        self._root, self._durable, self._args = root, durable, args

    def __enter__(self):
        with contextlib.ExitStack() as cleanup:
            self._cleanup = cleanup
            self.dir = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="valkey-")))
            self.port = cleanup.enter_context(reserved_port())
            self.start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def start(self):
        """Starts it, again after `kill()`, on the same port and data."""
        options = ["--bind", "127.0.0.1", "--port", self.port, "--dir", self.dir, "--save", ""]
        if self.password:
            options += ["--requirepass", self.password]
        if self._durable:
            options += ["--appendonly", "yes", "--appendfsync", "always"]
        argv = ["env", "LC_ALL=C", *in_root(self._root, self._program, *options, *self._args)]
        self._server = Server(argv, self.dir / "valkey.log")
        self._cleanup.callback(self._server.kill)
        self._server.wait_until(self._answers, "Valkey to answer")

    def _answers(self):
        with contextlib.suppress(redis.ConnectionError), self.client() as client:
            return client.ping()

    def kill(self):
        self._server.kill()

    def restart(self):
        self.kill()
        self.start()

    def client(self, db=0, **options):
        """A redis-py client that never repeats a command. Replies are bytes."""
        defaults = {"password": self.password, "socket_timeout": 60, "protocol": 2}
        client = redis.Redis(
            "127.0.0.1", self.port, db, retry=Retry(NoBackoff(), 0), **defaults | options
        )
        self._cleanup.callback(client.close)
        return client
