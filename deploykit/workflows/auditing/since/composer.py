"""Gives a copy of the app the installed packages, and an autoloader for its own composer.json."""

import json
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from glob import glob
from importlib.resources import files
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct, field

from deploykit.errors import Refused
from deploykit.workflows.auditing.local import real_path

T = TypeVar("T")

_DECLARED = re.compile(
    rb"(?:^|[;{}\]]|<\?php)[ \t]*(?:(?:final|abstract|readonly)\s+)*"
    rb"(namespace|class|interface|trait|enum)\s+([\w\\\x80-\xff]+)",
    re.MULTILINE,
)


class Autoload(Struct):
    # PHP writes an empty object as [].
    psr4: dict[str, str | list[str]] | tuple[()] = field(name="psr-4", default=())
    psr0: dict[str, str | list[str]] | tuple[()] = field(name="psr-0", default=())
    classmap: list[str] = []
    files: list[str] = []


class _Manifest(Struct):
    autoload: Autoload | tuple[()] = ()


class _Source(Struct):
    reference: str | None = None


class _Package(Struct):
    name: str
    version: str = ""
    source: _Source | None = None


class _Lock(Struct):
    packages: list[_Package] = []


def read_autoload(app: Path, whose: str) -> Autoload:
    return _read(app / "composer.json", _Manifest, whose).autoload or Autoload()


def locked_packages(app: Path, whose: str) -> dict[str, object]:
    """The version of each package that production installs."""
    packages = _read(app / "composer.lock", _Lock, whose).packages
    return {it.name: (it.version, it.source) for it in packages}


def link_packages(vendor: Path, app: Path, counterpart: Callable[[Path], Path]) -> None:
    """Composer's own files are copied, as they find the app by where they are.

    A package that is a link into the repository leads to the copy's `counterpart`.
    """
    (app / "vendor").mkdir()
    for entry in vendor.iterdir():
        is_maker = entry.is_dir()
        if is_maker:
            (app / "vendor" / entry.name).mkdir()
        for path in entry.iterdir() if is_maker else [entry]:
            copy, real = app / "vendor" / path.relative_to(vendor), real_path(path)
            if path.is_file():
                shutil.copyfile(path, copy)
            elif real.is_relative_to(real_path(vendor)) or not counterpart(real).exists():
                copy.symlink_to(real)
            else:
                copy.symlink_to(counterpart(real))


def write_autoloader(app: Path, own: Autoload, both: Sequence[Autoload]) -> None:
    """Composer's was made for one of `both` trees, and may list that tree's classes one by one."""
    if not (app / "vendor/composer/ClassLoader.php").is_file():
        return  # not Composer's, so it is taken as it is
    plan = {
        "psr4": dict(own.psr4),
        "psr0": dict(own.psr0),
        "classes": dict(_class_map(app, own.classmap)),
        "files": own.files,
        "stalePrefixes": [prefix for it in both for prefix in (*it.psr4, *it.psr0)],
        "staleFiles": [file for it in both for file in it.files],
    }
    (app / "vendor/autoload.json").write_text(json.dumps(plan))
    loader = files(__package__).joinpath("autoload.php").read_bytes()
    (app / "vendor/autoload.php").write_bytes(loader)


def _class_map(app: Path, roots: Sequence[str]) -> Iterator[tuple[str, str]]:
    matches = (it for root in roots for it in glob(root or ".", root_dir=app))  # noqa: PTH207
    for place in (app / it for it in matches):
        found = [place] if place.is_file() else [*place.rglob("*.php"), *place.rglob("*.inc")]
        for file in filter(Path.is_file, found):
            yield from ((name, str(file)) for name in _declared(file.read_bytes()))


def _declared(php: bytes) -> Iterator[str]:
    namespace = b""
    for kind, name in _DECLARED.findall(php):
        if kind == b"namespace":
            namespace = name + b"\\"
        else:
            yield (namespace + name).decode(errors="replace")


def _read(file: Path, kind: type[T], whose: str) -> T:
    try:
        return msgspec.json.decode(file.read_bytes() if file.is_file() else b"{}", type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refused(
            f"The {file.name} of {whose} cannot be read: {error}.",
            fix="`composer validate` says what is wrong with it.",
        ) from None
