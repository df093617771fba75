"""A command's output without its secrets. Every other byte stays as it is."""

import queue
import re
from collections.abc import Callable, Iterator

from deploykit.agent.secrets import find_secrets
from deploykit.fleet.hosts import Fleet, Host, spans_in
from deploykit.masking import starred
from deploykit.transport import in_background

BATCH = 1 << 19  # bytes that the host checks in one round trip
UNFINISHED_SECONDS = 0.2  # after which half a line, such as a question, is shown
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


def whole_lines(read: Callable[[], bytes], host: Host) -> Iterator[bytes]:
    """All that has arrived, cut after a line, since half a secret would not be recognised."""
    arrived: queue.Queue[bytes] = queue.Queue(64)

    def fetch() -> None:
        while data := read():
            arrived.put(data)
        arrived.put(b"")

    in_background(fetch)
    held = b""
    while True:
        try:
            data = arrived.get(timeout=UNFINISHED_SECONDS)
        except queue.Empty:
            if host.agent.lost:  # on a silent link, nothing else would end the wait
                raise host.agent.lost from None
            cut = len(held)
        else:
            if not data:
                yield held
                return
            held += data
            if len(held) < BATCH and not arrived.empty():
                continue
            cut = held.rfind(b"\n") + 1 or (len(held) if len(held) >= BATCH else 0)
        if cut:
            yield held[:cut]
            held = held[cut:]


def masked(data: bytes, fleet: Fleet, host: Host) -> bytes:
    """Only the host knows its secrets, so it is shown the text again."""
    text = data.decode(errors="surrogateescape")
    if text.strip():
        sendable = _NOT_UTF8.sub("?", text)
        text = starred(text, spans_in(sendable, host.agent.send(find_secrets(sendable))))
    return fleet.mask(text).encode(errors="surrogateescape")
