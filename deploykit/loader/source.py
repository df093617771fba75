"""A playbook, with its code taken from where the caller says."""

from pathlib import Path

from msgspec.structs import replace

from deploykit.errors import UsageError
from deploykit.loader import load_playbook
from deploykit.playbook import Playbook


def load(which: str | Path | None, ref: str | None, artifact: str | Path | None) -> Playbook:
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
