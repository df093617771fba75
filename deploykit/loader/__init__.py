"""Reads a playbook file into a `Playbook`, or refuses it with the file, the key and the fix."""

import os
from pathlib import Path

from deploykit.errors import Refused
from deploykit.loader.files import find_playbook, find_ssh_config, parse_toml, read_text
from deploykit.loader.forms import read_playbook, renames
from deploykit.loader.values import Invalid
from deploykit.playbook import Playbook

__all__ = ["load_playbook", "load_renames"]


def load_playbook(which: str | Path | None = None) -> Playbook:
    """`which` is a path, a name under ./playbooks/, or None for the only playbook there."""
    file = find_playbook(None if which is None else str(which))
    try:
        return read_playbook(
            parse_toml(read_text(file)),
            file=file,
            environment=os.environ,
            locate=lambda name: find_ssh_config(name, file),
        )
    except Invalid as invalid:
        raise Refused(f"{file}: {invalid.problem}", fix=invalid.fix) from None


def load_renames(which: str | Path) -> dict[str, str]:
    """Only that table, since the rest may need secrets that a pull request does not get."""
    file = find_playbook(str(which))
    try:
        return renames(parse_toml(read_text(file)).get("renames", {}), "renames")
    except Invalid as invalid:
        raise Refused(f"{file}: {invalid.problem}", fix=invalid.fix) from None
