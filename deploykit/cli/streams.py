"""Standard output and error. A write that fails never interrupts the work."""

import errno
import os
from contextlib import suppress
from typing import TextIO

from deploykit.errors import DeploykitError

# Nobody is left to miss the text: a pipe was closed, or a terminal hung up.
_READER_HAS_GONE = (errno.EPIPE, errno.ECONNRESET, errno.EIO, errno.EBADF)


class Stream:
    def __init__(self, file: TextIO | None) -> None:
        self.file = file  # None if it was closed before Python started
        self.encoding: str = getattr(file, "encoding", None) or "utf-8"
        self._failure: OSError | None = None

    def write(self, text: str) -> None:
        if self.file is None:
            return
        try:
            self.file.write(text.encode(self.encoding, "backslashreplace").decode(self.encoding))
            self.file.flush()
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno not in _READER_HAS_GONE:
                self._failure = error
            # Python flushes again as it exits, and a failure there would replace our exit code.
            with suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self.file.fileno())
            self.file = None

    def require_written(self) -> None:
        """For standard output, whose loss must not pass for success."""
        if self._failure:
            raise DeploykitError(
                f"Standard output could not be written: {self._failure.strerror}.",
                state="The command itself was not affected, but its output is incomplete.",
                fix="Make room there, or send the output elsewhere.",
            )

    def flush(self) -> None:
        """Every write is flushed already."""

    def isatty(self) -> bool:
        return self.file is not None and not self.file.closed and self.file.isatty()
