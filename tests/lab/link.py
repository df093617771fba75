"""The network between the deployer and one host: it can be slow, silent or cut."""

import contextlib
import queue
import socket
import struct
import threading
import time

from tests.lab.support import in_background


class Link:
    """Forwards one loopback port to another. `rtt_ms` may be changed at any time."""

    def __init__(self, port, target, rtt_ms=0):
        self.port, self.rtt_ms = port, rtt_ms
        self._target = target
        self._sockets = []
        self._flowing = threading.Event()
        self._listener = None
        self.restore()

    def silence(self):
        """Nothing gets through, not even a hang-up, and neither end is told."""
        self._flowing.clear()

    def cut(self):
        """Breaks every connection, and refuses new ones."""
        listener, self._listener = self._listener, None
        for end in filter(None, (listener, *self._sockets)):
            with contextlib.suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                end.shutdown(socket.SHUT_RDWR)
        if listener:
            self._acceptor.join()
        self._flowing.set()

    def restore(self):
        """Ends a silence, delivering what was sent meanwhile as TCP would, or mends a cut."""
        if self._listener is None:
            self._listener = socket.create_server(("127.0.0.1", self.port))
            self._acceptor = in_background(self._accept, self._listener)
        self._flowing.set()

    def _accept(self, listener):
        with contextlib.suppress(OSError), listener:
            while True:
                near = listener.accept()[0]
                self._sockets.append(near)
                in_background(self._serve, near)

    def _serve(self, near):
        time.sleep(self.rtt_ms / 1000)  # the TCP handshake
        self._flowing.wait()
        with contextlib.suppress(OSError), near, socket.socket() as far:
            self._sockets.append(far)
            far.connect(("127.0.0.1", self._target))
            back = in_background(self._carry, far, near)
            self._carry(near, far)
            back.join()

    def _carry(self, source, sink):
        in_flight = queue.SimpleQueue()
        writer = in_background(self._deliver, in_flight, sink)
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                in_flight.put((time.monotonic() + self.rtt_ms / 2000, data))
        in_flight.put(None)
        writer.join()

    def _deliver(self, in_flight, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for due, data in iter(in_flight.get, None):
                if (early := due - time.monotonic()) > 0:
                    time.sleep(early)
                self._flowing.wait()
                sink.sendall(data)
            self._flowing.wait()
            sink.shutdown(socket.SHUT_WR)
