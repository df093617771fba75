"""Standard output and error, made safe to write to after the reader has gone."""

import os
from contextlib import suppress
from typing import TextIO


class Stream:
    def __init__(self, file: TextIO | None) -> None:
        self.file = file  # None if it was closed before Python started
        self.encoding: str = getattr(file, "encoding", None) or "utf-8"

    def write(self, text: str) -> None:
        if self.file is None:
            return
        try:
            self.file.write(text.encode(self.encoding, "backslashreplace").decode(self.encoding))
            self.file.flush()
        except (OSError, ValueError):
            # Python flushes again as it exits, and a failure there would replace our exit code.
            with suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self.file.fileno())
            self.file = None

    def flush(self) -> None:
        """Every write is flushed already."""

    def isatty(self) -> bool:
        return self.file is not None and not self.file.closed and self.file.isatty()
