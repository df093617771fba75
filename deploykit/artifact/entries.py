"""What an artifact may hold, and which of it goes into a release."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import IO, Literal

MOST_BYTES = 2 << 30
MOST_ENTRIES = 500_000
LONGEST_PATH = 2048

# These belong to the machine that built it. A host has its own, or makes them.
_LEFT_OUT = (
    ".env",
    ".git",
    "public/storage",
    "storage/framework",
    "storage/logs",
    "bootstrap/cache/views",
    "__MACOSX",
)

Kind = Literal["file", "folder", "link", "hard link", "device"]


class Unfit(Exception):
    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(problem)
        self.problem, self.fix = problem, fix


@dataclass(frozen=True, slots=True)
class Entry:
    path: str
    kind: Kind
    size: int
    executable: bool
    target: str  # of a link
    open: Callable[[], IO[bytes] | None]


def is_left_out(path: str) -> bool:
    inside = f"{path}/".startswith(tuple(f"{name}/" for name in _LEFT_OUT))
    # macOS's tar adds a ._ file beside each real one, and Laravel would load those in config/.
    return inside or path.startswith(".deploykit") or path.rpartition("/")[2].startswith("._")


def checked(found: Iterable[Entry]) -> list[Entry]:
    """The entries of the release, in their order, with paths from the app's root."""
    listed = _within_limits(found)
    prefix = _app_folder({entry.path for entry in listed})
    entries: dict[str, Entry] = {}
    for entry in listed:
        path = entry.path.removeprefix(prefix)
        if not entry.path.startswith(prefix) or is_left_out(path):
            continue
        if path in entries and {entry.kind, entries[path].kind} != {"folder"}:
            raise Unfit(f"holds {path!r} twice", "Make it afresh instead of adding to an old one.")
        if entry.kind == "hard link":
            entry = replace(entry, target=_inside(entry.target).removeprefix(prefix))
            if entry.target not in entries or entries[entry.target].kind != "file":
                raise _escapes(f"the hard link {path!r}")
        entries[path] = replace(entry, path=path)
    for entry in entries.values():
        _require_contained(entry, entries)
    return list(entries.values())


def _within_limits(found: Iterable[Entry]) -> list[Entry]:
    listed, size = [], 0
    for number, entry in enumerate(found):
        size += entry.size
        if size > MOST_BYTES or number >= MOST_ENTRIES or len(entry.path) > LONGEST_PATH:
            raise Unfit(
                f"is too large: the limits are {MOST_BYTES >> 30} GiB unpacked, "
                f"{MOST_ENTRIES:,} entries, and {LONGEST_PATH} characters in a path",
                "Leave out node_modules and anything else that the app does not need to run.",
            )
        if path := _inside(entry.path):
            listed.append(replace(entry, path=path))
    return listed


def _inside(path: str) -> str:
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/") or ".." in parts or "\0" in path:
        raise _escapes(repr(path))
    return "/".join(parts)


def _app_folder(paths: set[str]) -> str:
    """`tar czf app.tgz shop` puts everything in one folder."""
    tops = {path.partition("/")[0] for path in paths if not is_left_out(path)}
    prefix = f"{tops.pop()}/" if len(tops) == 1 and "artisan" not in paths else ""
    if f"{prefix}artisan" not in paths:
        raise Unfit(
            "has no `artisan` at its root", "Name the built app's folder, or an archive of it."
        )
    return prefix


def _require_contained(entry: Entry, entries: dict[str, Entry]) -> None:
    if entry.kind == "device":
        raise Unfit(f"holds {entry.path!r}, which is a device, pipe or socket", "Leave it out.")
    parent = entry.path
    while parent := parent.rpartition("/")[0]:
        if parent in entries and entries[parent].kind != "folder":
            raise _escapes(f"{entry.path!r}, beneath a link or a file,")
    if entry.kind == "link":
        # After a name, which may itself be a link, there is no telling where .. leads.
        parts = [part for part in entry.target.split("/") if part not in ("", ".")]
        ups = parts.count("..")
        climbs_late = ".." in parts[ups:]
        if entry.target[:1] in ("", "/") or climbs_late or ups > entry.path.count("/"):
            raise _escapes(f"the link {entry.path!r}")


def _escapes(what: str) -> Unfit:
    return Unfit(
        f"is unsafe: {what} may lead out of the release",
        "Pack only paths and relative links inside the app. List linked data in `shared`.",
    )
