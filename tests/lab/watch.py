"""Evidence that something did not happen."""

import contextlib
import hashlib

from tests.lab.jobs import PAUSE_KEY


@contextlib.contextmanager
def pause_events(fleet):
    """Yields a list that, on exit, holds each change to the pause key, however brief."""
    fleet.cache.config_set("notify-keyspace-events", "KA")
    events = []
    with fleet.cache.pubsub() as listener:
        listener.subscribe(f"__keyspace@1__:{PAUSE_KEY}")
        listener.get_message(timeout=60)
        yield events
        listener.ping()
        while (message := listener.get_message(timeout=60))["type"] != "pong":
            events.append(message["data"].decode())


def live_state(fleet):
    """All that the running site depends on, for comparing before with after."""
    state = {"database": _fingerprint(fleet.database)}
    for name, client in (("queue", fleet.redis), ("cache", fleet.cache)):
        state |= {(name, key): client.dump(key) for key in client.scan_iter()}
    for host in fleet.hosts:
        shop = fleet.shop(host)
        state[host, "current"] = fleet.current(host)
        state[host, "workers"] = fleet.worker_pids(host)
        for path in (*shop.glob("shared/**/*"), *shop.glob("releases/**/*")):
            state[host, str(path.relative_to(shop))] = _fingerprint(path)
    return state


def _fingerprint(path):
    if path.is_symlink():
        return path.readlink()
    content = hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
    return path.stat().st_mode, content
