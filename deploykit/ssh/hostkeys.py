"""Strict host-key checking. Fabric accepts any key, and Paramiko misreads known_hosts."""

import os
import shlex
from pathlib import Path
from typing import Any, NamedTuple

from deploykit.errors import Refused
from deploykit.ssh import secrets
from deploykit.ssh.config import Target, run_tool


class _Entry(NamedTuple):
    marker: str  # "", "@revoked" or "@cert-authority"
    kind: str
    key: str  # base64
    file: Path | str  # or the name of the variable


class KnownHost:
    """What known_hosts says of one target. It serves Paramiko as a host-key policy."""

    def __init__(self, target: Target) -> None:
        self._target = target
        plain = target.key_alias or target.port == 22
        self._name = (
            (target.key_alias or target.host) if plain else f"[{target.host}]:{target.port}"
        )
        self._entries = self._look_up(self._name)
        self._pinned = [entry for entry in self._entries if not entry.marker]
        if not plain and not self._pinned:  # ssh then accepts the key filed without a port
            self._entries += self._look_up(target.host)

    def known_first(self, algorithms: tuple[str, ...]) -> list[str]:
        """A host has a key of each type, and shows the first that we ask for."""
        kinds = {entry.kind for entry in self._entries if not entry.marker}
        return sorted(algorithms, key=lambda a: ("ssh-rsa" if "rsa" in a else a) not in kinds)

    def missing_host_key(self, _client: object, _name: str, key: Any) -> None:
        target, shown = self._target, f"{key.get_name()} {key.fingerprint}"
        files = {e.marker: e.file for e in self._entries if e.key == key.get_base64()}
        if revoked_in := files.get("@revoked") or self._revocation_list_with(key):
            raise Refused(
                f"The host key of {target.name} ({shown}) is revoked in {revoked_in}.",
                fix="Give the host a new key, and add that one to known_hosts.",
            )
        if "" in files:
            return
        if self._pinned:
            file = self._pinned[0].file
            forget = shlex.join(["ssh-keygen", "-R", self._name, "-f", str(file)])
            remove = (
                f"run `{forget}`" if isinstance(file, Path) else f"take the old one out of {file}"
            )
            raise Refused(
                f"The host key of {target.name} has changed: {shown} is not the one in {file}. "
                "The host was rebuilt, or someone is intercepting the connection.",
                fix=f"Check that fingerprint with whoever runs the host. If it is right, "
                f"{remove}. {self._how_to_pin(key)}",
            )
        if any(entry.marker == "@cert-authority" for entry in self._entries):
            raise Refused(
                f"{target.name} is known only through a certificate authority, and deploykit "
                f"cannot check host certificates. Its host key is {shown}.",
                fix=f"Check that fingerprint with whoever runs the host. {self._how_to_pin(key)}",
            )
        raise Refused(
            f"The host key of {target.name} ({shown}) is not in known_hosts.",
            fix=f"Check that fingerprint with whoever runs the host. {self._how_to_pin(key)}",
        )

    def _how_to_pin(self, key: Any) -> str:
        files = [file for file in self._target.user_known_hosts if file != Path(os.devnull)]
        where = files[0] if files else "a file that UserKnownHostsFile names in your ssh config"
        if secrets.secret(secrets.KNOWN_HOSTS) is not None:
            where = secrets.KNOWN_HOSTS
        return f"Then add this line to {where}: {self._name} {key.get_name()} {key.get_base64()}"

    def _look_up(self, name: str) -> list[_Entry]:
        search = ("ssh-keygen", "-F", name, "-f")
        files = self._target.user_known_hosts + self._target.global_known_hosts
        found: dict[Path | str, str] = {
            file: run_tool(*search, file).stdout for file in files if os.access(file, os.R_OK)
        }
        if given := secrets.secret(secrets.KNOWN_HOSTS):
            found[secrets.KNOWN_HOSTS] = run_tool(*search, "/dev/stdin", stdin=given).stdout
        entries = []
        for source, lines in found.items():
            for line in lines.splitlines():
                words = line.split()
                marker = words.pop(0) if line.lstrip().startswith("@") else ""
                if len(words) >= 3 and not words[0].startswith("#"):
                    entries.append(_Entry(marker, words[1], words[2], source))
        return entries

    def _revocation_list_with(self, key: Any) -> Path | None:
        if not (file := self._target.revoked_keys):
            return None
        try:
            listed = file.read_bytes()
        except OSError as error:
            raise Refused(
                f"Cannot read {file}, the list of revoked host keys: {error.strerror}.",
                fix="Restore it, or correct RevokedHostKeys in your ssh config.",
            ) from None
        if listed.startswith(b"SSHKRL"):
            line = f"{key.get_name()} {key.get_base64()}\n"
            ran = run_tool("ssh-keygen", "-Q", "-f", file, "/dev/stdin", stdin=line)
            return file if ran.returncode else None
        return file if key.get_base64().encode() in listed.split() else None
