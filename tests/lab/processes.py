"""Servers that cannot outlive the test run, on ports that no parallel test can take."""

import contextlib
import os
import random
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

from tests.lab.support import read, wait_for

# Below the ports that the kernel gives to clients, so none of them takes a stopped server's.
_PORTS = range(20000, 32000)
# The death signal follows the thread that forked, so one lasting thread forks for all.
_spawner = ThreadPoolExecutor(1)


@contextlib.contextmanager
def reserved_port():
    """A free loopback port, which stays ours even while nothing listens on it."""
    for port in random.SystemRandom().sample(_PORTS, 200):
        with socket.socket(socket.AF_UNIX) as claim:
            try:
                claim.bind(f"\0deploykit-lab-port-{port}")  # a lock that dies with us
                socket.create_server(("127.0.0.1", port)).close()
            except OSError:
                continue
            yield port
            return
    raise RuntimeError("found no free port")


def spawn(argv, **options):
    """Starts a process that the kernel kills when this one ends, however it ends."""
    tied = ["setpriv", "--pdeathsig", "KILL", *map(str, argv)]
    options = {"stdin": subprocess.DEVNULL, "start_new_session": True} | options
    return _spawner.submit(subprocess.Popen, tied, **options).result()


class Server:
    """A spawned process whose output goes to a log."""

    def __init__(self, argv, log):
        self._log = log
        with log.open("ab") as output:
            self.process = spawn(argv, stdout=output, stderr=output)

    def wait_until(self, ready, what):
        def check():
            if self.process.poll() is not None:
                raise RuntimeError(f"{self._log.stem} ended early:\n{read(self._log)}")
            return ready()

        return wait_for(check, what=what)

    def wait_for_port(self, port):
        def listening():
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) == 0

        self.wait_until(listening, f"{self._log.stem} to listen on {port}")

    def kill(self):
        self.process.kill()
        self.process.wait()


def parents():
    """The parent of every process on the machine."""
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            stat = os.open(f"/proc/{pid}/stat", os.O_RDONLY)  # tests poll this, and `open` is slow
            try:
                found[int(pid)] = int(os.read(stat, 200).rpartition(b")")[2].split(None, 2)[1])
            finally:
                os.close(stat)
    return found
