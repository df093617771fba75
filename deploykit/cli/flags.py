"""Flags that several commands share, and the reading of their values."""

import re
from pathlib import Path

from msgspec.structs import replace

from deploykit.cli.command import Flag
from deploykit.errors import UsageError
from deploykit.loader import load_playbook
from deploykit.playbook import Playbook

PLAYBOOK = Flag("playbook", "P", "A path, or a name under ./playbooks/. Default: the only one.")
REF = Flag("ref", "REF", "A branch, tag or commit. Default: the playbook's ref.")
ARTIFACT = Flag("artifact", "PATH", "A directory or archive that CI built, instead of git.")
ALLOW = Flag("allow", "CLASS", "Let this class's findings through. Repeatable.", repeats=True)
SKIP_HOST = Flag("skip-host", "HOST", "Leave out a dead host. Repeatable.", repeats=True)
DRY_RUN = Flag("dry-run", None, "Print the plan; change nothing that is live.")

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"([0-9]{1,9}(?:\.[0-9]+)?)([smhd])"


def duration(text: str, flag: str) -> float:
    """Seconds, from `90s`, `15m` or `1h30m`. A bare number could be meant in any unit."""
    text = text.strip().lower()
    parts = re.findall(_PART, text) if re.fullmatch(f"(?:{_PART})+", text) else []
    if seconds := sum(float(amount) * _UNITS[unit] for amount, unit in parts):
        return seconds
    raise UsageError(
        f"--{flag} takes a length of time above zero, with its unit, and `{text}` is not one.",
        fix="Write it as 90s, 15m, 1h30m or 2d.",
    )


def load(which: str | None, ref: str | None, artifact: str | None) -> Playbook:
    """The playbook, with the source of the code that the flags ask for."""
    if ref and artifact:
        raise UsageError("--ref and --artifact both name the code.", fix="Give only one of them.")
    playbook = load_playbook(which)
    if ref and not playbook.repository:
        raise UsageError(
            f"--ref needs a `repository`, and {playbook.file} has none.",
            fix="Add one, or name another build with --artifact.",
        )
    if ref or artifact:
        return replace(playbook, artifact=Path(artifact) if artifact else None)
    return playbook
