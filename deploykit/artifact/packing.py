"""Packing an artifact afresh, so that a host's tar sees only what was checked here."""

import gzip
import hashlib
import lzma
import os
import re
import stat
import tarfile
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO

from deploykit.artifact.entries import LONGEST_PATH, Entry, Kind, Unfit, checked, is_left_out
from deploykit.errors import Refused
from deploykit.releases.paths import REVISION

_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
_TYPES = {"folder": tarfile.DIRTYPE, "link": tarfile.SYMTYPE, "hard link": tarfile.LNKTYPE}
_DAMAGED = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, gzip.BadGzipFile)


class Artifact:
    """A gzipped tar in a temporary file. The same contents always give the same `digest`."""

    def __init__(self, source: Path) -> None:
        self._reading = threading.Lock()
        self._revision: str | None = None
        try:
            with ExitStack() as stack:
                entries = checked(_entries(source, stack))
                self._file = tempfile.TemporaryFile()  # noqa: SIM115  it lasts as long as we do
                self._pack(entries)
        except Unfit as unfit:
            raise Refused(f"The artifact {source} {unfit.problem}.", fix=unfit.fix) from None
        except (*_DAMAGED, EOFError, RuntimeError, ValueError) as error:
            raise Refused(
                f"The artifact {source} is not a whole, unencrypted tar or zip archive.",
                fix="Build or download it again. A tar may be packed with gzip, bzip2 or xz.",
                output=str(error),
            ) from None
        except OSError as error:
            raise Refused(
                f"The artifact {source} cannot be packed: {error}.",
                fix="Check `artifact` or --artifact, which are relative to the working directory.",
            ) from None
        self.size = self._file.tell()
        self._file.seek(0)
        with gzip.GzipFile(fileobj=self._file, mode="rb") as unpacked:
            self.digest = hashlib.file_digest(unpacked, "sha256").hexdigest()

    @property
    def commit(self) -> str:
        """What CI wrote in REVISION, or else the digest."""
        return self._revision or self.digest

    def read(self, offset: int, size: int) -> bytes:
        with self._reading:
            self._file.seek(offset)
            return self._file.read(size)

    def _pack(self, entries: list[Entry]) -> None:
        with (
            gzip.GzipFile("", "wb", 3, self._file) as packed,
            tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as tar,
        ):
            for entry in entries:
                info = tarfile.TarInfo(entry.path)
                info.type, info.linkname = _TYPES.get(entry.kind, tarfile.REGTYPE), entry.target
                info.mode = 0o755 if entry.executable or entry.kind == "folder" else 0o644
                content = entry.open() if entry.kind == "file" else None
                if content is None:
                    tar.addfile(info)
                    continue
                with content:
                    info.size = entry.size
                    tar.addfile(info, content)
                    if entry.path == REVISION:
                        content.seek(0)
                        self._revision = _commit_in(content)


def _commit_in(file: IO[bytes]) -> str | None:
    text = file.read(100).decode("utf-8-sig", "replace").strip()
    return text if re.fullmatch(r"[0-9a-f]{7,64}", text) else None


def _entries(source: Path, stack: ExitStack) -> Iterator[Entry]:
    if source.is_dir():
        return _in_folder(source)
    file = stack.enter_context(source.open("rb"))
    # Not `is_zipfile`, which also says yes to a plain tar that holds a zip near its end.
    is_zip = file.read(4) == b"PK\x03\x04"
    file.seek(0)
    if is_zip:
        return _in_zip(stack.enter_context(zipfile.ZipFile(file)))
    return _in_tar(stack.enter_context(tarfile.open(fileobj=file)))


def _in_folder(root: Path) -> Iterator[Entry]:
    waiting = [root]
    while waiting:
        for path in sorted(waiting.pop().iterdir()):
            name = path.relative_to(root).as_posix()
            if is_left_out(name):
                continue
            found = path.lstat()
            kind = _KINDS.get(stat.S_IFMT(found.st_mode), "device")
            target = os.readlink(path) if kind == "link" else ""  # noqa: PTH115  as it is written
            executable = bool(found.st_mode & 0o100)
            yield Entry(name, kind, found.st_size, executable, target, partial(_open, path))
            if kind == "folder":
                waiting.append(path)


def _open(path: Path) -> IO[bytes]:
    return path.open("rb")


def _in_zip(archive: zipfile.ZipFile) -> Iterator[Entry]:
    for info in archive.infolist():
        mode = info.external_attr >> 16
        name = info.filename.replace("\\", "/")  # as Windows PowerShell writes them
        kind = _KINDS.get(stat.S_IFMT(mode) or stat.S_IFREG, "device")
        kind = "folder" if name.endswith("/") else kind
        target = os.fsdecode(archive.open(info).read(LONGEST_PATH)) if kind == "link" else ""
        content = partial(archive.open, info)
        yield Entry(name, kind, info.file_size, bool(mode & 0o100), target, content)


def _in_tar(archive: tarfile.TarFile) -> Iterator[Entry]:
    kinds: dict[bytes, Kind] = {tarfile.LNKTYPE: "hard link", tarfile.SYMTYPE: "link"}
    for info in archive:
        kind: Kind = "file" if info.isreg() else "folder" if info.isdir() else "device"
        kind, content = kinds.get(info.type, kind), partial(archive.extractfile, info)
        yield Entry(info.name, kind, info.size, bool(info.mode & 0o100), info.linkname, content)
    # tarfile takes a header that is cut short or damaged for the end. Reading on to the real end
    # also has gzip compare its checksum.
    stream = archive.fileobj
    assert stream is not None
    stream.seek(archive.offset)
    rest = stream.read(1 << 24)
    if len(rest) < tarfile.BLOCKSIZE or rest.strip(b"\0"):
        raise tarfile.ReadError("it does not end as a tar does")
