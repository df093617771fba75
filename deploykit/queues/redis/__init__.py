"""Reading queues from Redis. These modules are loaded late, as redis-py is slow to import."""

from importlib import import_module

from deploykit.transport import in_thread


def import_ahead() -> None:
    """Loads them in the background, for a caller that is about to wait for a host or for PHP."""
    in_thread(import_module, f"{__name__}.reader")
