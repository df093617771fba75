"""Flags that several commands share, and the reading of their values."""

import re

from deploykit.cli.command import Flag
from deploykit.errors import UsageError

PLAYBOOK = Flag("playbook", "P", "A path, or a name under ./playbooks/. Default: the only one.")
REF = Flag("ref", "REF", "A branch, tag or commit. Default: the playbook's ref.")
ARTIFACT = Flag("artifact", "PATH", "A directory or archive that CI built, instead of git.")
ALLOW = Flag("allow", "CLASS", "Let this class's findings through. Repeatable.", repeats=True)
DEAD = Flag("dead", "JOB", "Do not wait for this reserved job. Repeatable.", repeats=True)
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
