"""Real sshd, Supervisor, Laravel workers and Valkey, built and started by the tests."""

from tests.lab.support import APP, wait_for

__all__ = ["APP", "wait_for"]
