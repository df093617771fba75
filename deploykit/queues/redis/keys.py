"""Finding the keys of queues, including new ones, in a database that may hold millions."""

import re
import threading
from collections.abc import Sequence
from typing import Any

from deploykit.errors import Refused
from deploykit.facts import RedisServer
from deploykit.queues.redis.client import Client, Lua
from deploykit.queues.redis.connection import Command
from deploykit.transport import in_background

SMALL_DATABASE = 10_000  # keys; scanning these afresh takes Redis a few milliseconds
SCAN_STEP = 100_000


def stem_of(server: RedisServer) -> bytes:
    return f"{server.prefix}queues:".encode()


class KeyFinder:
    def __init__(self, client: Client) -> None:
        self._client, self._stem = client, stem_of(client.server)
        self._pattern = re.sub(rb"[\\*?\[\]]", rb"\\\g<0>", self._stem) + b"*"
        self._watcher: _Watcher | None = None
        self._may_watch, self._must_watch = True, False

    def watch(self) -> bool:
        """Whether from now on the keys that have not changed are likely to be left out."""
        self._must_watch = True
        return self._may_watch and self._client.can_subscribe

    def ask_and_find(self, requests: Sequence[Command | Lua]) -> tuple[list[Any], set[bytes]]:
        """The replies and, in the same round trip, at least the keys that are new or changed."""
        if watcher := self._watcher:
            listening = in_background(watcher.catch_up)
            replies = self._client.ask(requests)
            listening.join()
            if not watcher.broken:
                return replies, watcher.take()
            self.close()
            return replies, self.ask_and_find([])[1]
        (cursor, keys), *replies = self._client.ask([self._scan(0, SMALL_DATABASE), *requests])
        found = set(keys)
        if (int(cursor) or self._must_watch) and self._may_watch and self._client.can_subscribe:
            try:
                self._watcher = _Watcher(self._client.twin(), self._stem)
                cursor, keys = self._client.ask([self._scan(0, SCAN_STEP)])[0]  # again, now watched
                found.update(keys)
            except Refused:
                self._may_watch = False  # too old, or not allowed: scan every time
        while int(cursor):
            cursor, keys = self._client.ask([self._scan(cursor, SCAN_STEP)])[0]
            found.update(keys)
        return replies, found

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()
        self._watcher = None

    def _scan(self, cursor: bytes | int, count: int) -> Command:
        return ("SCAN", cursor, "MATCH", self._pattern, "COUNT", count)


class _Watcher:
    """Has Redis name each key under the stem that changes, as it does for client-side caches."""

    def __init__(self, client: Client, stem: bytes) -> None:
        self.broken = False
        self._client = client
        self._changed: set[bytes] = set()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        (me,) = client.ask([("CLIENT", "ID")])
        track = ("CLIENT", "TRACKING", "ON", "REDIRECT", me, "BCAST", "PREFIX", stem)
        client.ask([track, ("SUBSCRIBE", "__redis__:invalidate")])
        in_background(self._listen)

    def catch_up(self) -> None:
        """News of every earlier write comes before the reply to a ping."""
        with self._lock:
            try:
                if not self.broken:
                    message = self._client.ask([("PING",)])[0]
                    while self._note(message):
                        message = self._client.pushed(wait=True)
            except Refused:
                self.broken = True

    def take(self) -> set[bytes]:
        with self._lock:
            changed, self._changed = self._changed, set()
        return changed

    def close(self) -> None:
        self._closed.set()

    def _listen(self) -> None:
        """Redis would hang up on us if the news piled up."""
        while not self.broken and not self._closed.wait(0.2):
            with self._lock:
                try:
                    while message := self._client.pushed(wait=False):
                        self._note(message)
                except Refused:
                    self.broken = True
        with self._lock:
            self._client.close()

    def _note(self, message: Any) -> bool:
        if is_news := message[0] == b"message":
            self._changed.update(message[2] or ())  # none, for a flush
        return bool(is_news)
