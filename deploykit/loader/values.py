"""Readers of single values: each takes a TOML value and its key, and returns it checked.

A message shows a value only where no secret can be: never a command, a URL or `env`.
"""

import re
from collections.abc import Callable, Mapping
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec

T = TypeVar("T")
Reader = Callable[[object, str], T]

BACKSLASH_FIX = r"Use single quotes, as in 'App\Jobs\SendBill', or double each backslash."
KINDS: dict[type, str] = {
    str: "a string",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    list: "a list",
    dict: "a table",
}
HOST = re.compile(
    r"(?:[^\s:]+@)?(?:(?:\w[\w.+%-]*|\[[\w:.%]+\])(?::(?P<port>\d{1,5}))?|(?:\w*:){2}[\w:.%]*)"
)
VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
REFERENCE = re.compile(rf"\$\$\{{|\$\{{(?:({VARIABLE.pattern})\}})?")


class Invalid(Exception):
    """What is wrong with a playbook, before the file's name is put in front."""

    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(problem)
        self.problem = problem
        self.fix = fix


def wrong_type(value: object, key: str, wanted: str, example: str) -> Invalid:
    found = KINDS.get(type(value), "a date or time")
    return Invalid(f"`{key}` must be {wanted}, but it is {found}.", f"Write it like {example}.")


def typed(value: object, key: str, kind: type[T], example: str) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        raise wrong_type(value, key, KINDS[kind], example) from None


def boolean(value: object, key: str) -> bool:
    return typed(value, key, bool, "true, with no quotes")


def number(kind: type[int] | type[float], least: float, most: float) -> Reader[Any]:
    def read(value: object, key: str) -> float:
        amount = typed(value, key, kind, "30, with no quotes or unit")
        if not least <= amount <= most:  # nan fails this too
            raise Invalid(
                f"`{key}` must be from {least:g} to {most:g}.",
                "Choose a number in that range, or remove the key to use the default.",
            )
        return amount

    return read


def one_of(*choices: str) -> Reader[str]:
    def read(value: object, key: str) -> str:
        if isinstance(value, str) and value in choices:
            return value
        quoted = ", ".join(f'"{choice}"' for choice in choices)
        raise Invalid(f"`{key}` is none of its choices.", f"Use one of {quoted}.")

    return read


def list_of(read_item: Reader[T], example: str) -> Reader[tuple[T, ...]]:
    def read(value: object, key: str) -> tuple[T, ...]:
        items = typed(value, key, list, example)
        return tuple(read_item(item, f"{key}[{index}]") for index, item in enumerate(items))

    return read


def text(value: object, key: str, *, allowed: str = "") -> str:
    string = typed(value, key, str, '"this", in quotes')
    if not string.strip():
        raise Invalid(f"`{key}` is empty.", "Give it a value, or remove it.")
    for control in re.findall(r"[\x00-\x1f\x7f]", string):
        if control not in allowed:
            # "App\billing" is valid TOML, and holds a backspace.
            raise Invalid(
                f"`{key}` holds the control character U+{ord(control):04X}, "
                "perhaps from a single backslash in double quotes.",
                BACKSLASH_FIX,
            )
    return string


def command(value: object, key: str) -> str:
    return text(value, key, allowed="\t\n")


def name(value: object, key: str) -> str:
    """One line that can stand as an argument of git, ssh or a shell command."""
    string = text(value, key)
    if string != string.strip():
        raise Invalid(f"`{key}` starts or ends with a space.", "Remove the space.")
    if string.startswith("-"):
        raise Invalid(f"`{key}` starts with a dash, like an option.", "Remove the dash.")
    return string


def destination(value: object, key: str) -> str:
    string = name(value, key)
    match = HOST.fullmatch(string)
    if not match or not 0 < int(match["port"] or 22) < 65536:
        raise Invalid(
            f"`{key}` is not one host.",
            'Give each host its own string: an ssh_config alias such as "web1", '
            'or [user@]name[:port] such as "deploy@web1.example.com:22".',
        )
    return string


def site_path(value: object, key: str) -> str:
    path = PurePosixPath(name(value, key))
    if not path.is_absolute() or ".." in path.parts or len(path.parts) < 2:
        raise Invalid(
            f"`{key}` must be an absolute path below /, with no ~ or .., but it is {value}.",
            'Write it like "/var/www/shop".',
        )
    if path.name == "current":
        raise Invalid(
            f"`{key}` ends in /current, the link to the live release.",
            f'Name the folder that holds that link: "{path.parent}".',
        )
    return str(PurePosixPath("/", *path.parts[1:]))


def release_path(value: object, key: str) -> str:
    """A final slash is kept: it says that a shared path with a dot in its name is a folder."""
    written = name(value, key)
    path = PurePosixPath(written)
    if path.is_absolute() or ".." in path.parts or not path.parts or path.parts[0] == "~":
        raise Invalid(
            f"`{key}` must be a path inside the release, but it is {value}.",
            'Write it from the app\'s root, like "public/uploads".',
        )
    return f"{path}/" if written.endswith("/") else str(path)


def subdirectory(value: object, key: str) -> str:
    """Empty for the root itself."""
    path = PurePosixPath(name(value, key))
    if path.is_absolute() or ".." in path.parts or "\\" in str(path):
        raise Invalid(
            f"`{key}` must be a folder inside the repository, but it is {value}.",
            'Write it from the repository\'s root, like "backend" or "apps/api".',
        )
    return "/".join(path.parts)


def separate_paths(*always: str) -> Reader[tuple[str, ...]]:
    """Paths in a release, none inside another. Those in `always` go without saying."""

    def read(value: object, key: str) -> tuple[str, ...]:
        listed = list_of(release_path, '["public/uploads"]')(value, key)
        paths = {path.rstrip("/"): path for path in listed}
        in_order = sorted({*always, *paths}, key=lambda path: path.split("/"))
        for outer, inner in pairwise(in_order):
            if inner.startswith(f"{outer}/"):
                raise Invalid(
                    f"`{key}` lists {inner}, which is inside {outer}.",
                    f"Remove {inner}: {outer} is {key} already, with all that it holds.",
                )
        return tuple(written for path, written in paths.items() if path not in always)

    return read


def git_url(value: object, key: str) -> str:
    url = name(value, key)
    try:
        urlsplit(url)
    except ValueError:
        raise Invalid(
            f"`{key}` is not a valid URL.",
            "Percent-encode the special characters of a token or password in it.",
        ) from None
    return url


def http_url(value: object, key: str) -> str:
    url = name(value, key)
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"\s", url):
        raise Invalid(
            f"`{key}` is not a whole http:// or https:// URL.",
            'Write it like "http://localhost/up".',
        )
    return url


def env_value(value: object, key: str, environment: Mapping[str, str]) -> str:
    """Fills in each ${NAME}, once: what comes from the environment is never expanded again."""

    def fill(reference: re.Match[str]) -> str:
        variable = reference[1]
        if reference[0] == "$${":
            return "${"
        if variable is None:
            raise Invalid(
                f"`{key}` has a ${{ that does not open a ${{NAME}}.",
                "Write ${NAME} for a variable of this machine, or $${ for a literal ${.",
            )
        if variable not in environment:
            raise Invalid(
                f"`{key}` needs ${{{variable}}}, which is not set on this machine.",
                f"Export {variable} before you run deploykit; in CI, make it a secret of the job.",
            )
        return environment[variable]

    filled = REFERENCE.sub(fill, typed(value, key, str, '"1", in quotes'))
    if re.search("[\0\ud800-\udfff]", filled):
        raise Invalid(f"`{key}` holds a NUL, or bytes that are not UTF-8.", "Remove them.")
    return filled
