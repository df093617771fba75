"""The jobs that have been rewritten, old and new: too many, at times, to keep in memory."""

import struct
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import SpooledTemporaryFile

from deploykit.errors import Refused

_IN_MEMORY = 16 << 20  # bytes; past that, they are in a file with no name that only we can read
_SIZES = struct.Struct("II")


class RewriteSpool:
    def __init__(self, in_memory: int = _IN_MEMORY) -> None:
        self._file = SpooledTemporaryFile(in_memory)  # noqa: SIM115 (it lasts as long as we do)
        weakref.finalize(self, _discard, self._file)
        self._places: dict[int, int] = {}  # by the hash of the old bytes
        self._count = self._end = 0

    def __len__(self) -> int:
        return self._count

    def add(self, pairs: dict[bytes, bytes]) -> None:
        with _worded():
            self._file.seek(self._end)
            for old, new in pairs.items():
                self._places[hash(old)] = self._end
                for part in (_SIZES.pack(len(old), len(new)), old, new):
                    self._end += self._file.write(part)
            self._file.flush()
        self._count += len(pairs)

    def get(self, old: bytes) -> bytes | None:
        if (at := self._places.get(hash(old))) is None:
            return None
        found, new = self._read(at)
        return new if found == old else None

    def pairs(self) -> Iterator[tuple[bytes, bytes]]:
        at = 0
        while at < self._end:
            old, new = self._read(at)
            at += _SIZES.size + len(old) + len(new)
            yield old, new

    def clear(self) -> None:
        self._places.clear()
        self._count = self._end = 0

    def _read(self, at: int) -> tuple[bytes, bytes]:
        self._file.seek(at)
        old, new = _SIZES.unpack(self._file.read(_SIZES.size))
        return self._file.read(old), self._file.read(new)


def _discard(file: "SpooledTemporaryFile[bytes]") -> None:
    with suppress(OSError):  # on a full disk, closing tries the last write again
        file.close()


@contextmanager
def _worded() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refused(
            f"The renamed jobs could not be kept on this machine: {error.strerror}.",
            fix="Set TMPDIR to a folder with room for twice their size.",
        ) from None
