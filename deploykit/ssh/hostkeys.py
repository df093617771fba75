"""Strict host-key checking. Fabric accepts any key, and Paramiko misreads known_hosts."""

import os
import shlex
import time
from pathlib import Path
from typing import Any, NamedTuple

from deploykit.errors import Refused
from deploykit.ssh import secrets
from deploykit.ssh.certificates import Certificate, read_certificate
from deploykit.ssh.config import Target, run_tool


class WrongHost(Refused):
    """Its key has changed or is revoked, so no other way in is suggested."""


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

    def rank(self, algorithm: str) -> int:
        """A host has keys and certificates of each type, and shows the first that we ask for."""
        if "-cert-" in algorithm:
            return 0 if self._authorities else 3
        kinds = {entry.kind for entry in self._entries if not entry.marker}
        return 1 if ("ssh-rsa" if "rsa" in algorithm else algorithm) in kinds else 2

    @property
    def _authorities(self) -> set[str]:
        return {entry.key for entry in self._entries if entry.marker == "@cert-authority"}

    def missing_host_key(self, _client: object, _name: str, key: Any) -> None:
        target, shown = self._target, f"{key.get_name()} {key.fingerprint}"
        certificate = read_certificate(key.public_blob.key_blob) if key.public_blob else None
        lines = [f"{key.get_name()} {key.get_base64()}"]
        lines += [certificate.line, certificate.authority] if certificate else []
        if revoked_in := next(filter(None, map(self._revoked_in, lines)), None):
            raise WrongHost(
                f"The host key of {target.name} ({shown}) is revoked in {revoked_in}.",
                fix="Give the host a new key, and add that one to known_hosts.",
            )
        fault = self._fault_of(certificate)
        if not fault or any(e.key == key.get_base64() and not e.marker for e in self._entries):
            return
        if self._pinned:
            file = self._pinned[0].file
            forget = shlex.join(["ssh-keygen", "-R", self._name, "-f", str(file)])
            remove = (
                f"run `{forget}`" if isinstance(file, Path) else f"take the old one out of {file}"
            )
            raise WrongHost(
                f"The host key of {target.name} has changed: {shown} is not the one in {file}. "
                "The host was rebuilt, or someone is intercepting the connection.",
                fix=f"Check that fingerprint with whoever runs the host. If it is right, "
                f"{remove}. {self._how_to_pin(key)}",
            )
        if self._authorities:
            raise Refused(
                f"{target.name} is known only through a certificate authority, but {fault}. "
                f"Its host key is {shown}.",
                fix="Have the host's key signed, or check that fingerprint with whoever runs the "
                f"host. {self._how_to_pin(key)}",
            )
        raise Refused(
            f"The host key of {target.name} ({shown}) is not in known_hosts.",
            fix=f"Check that fingerprint with whoever runs the host. {self._how_to_pin(key)}",
        )

    def _fault_of(self, certificate: Certificate | None) -> str | None:
        if certificate is None:
            return "it shows no certificate that can be checked"
        if certificate.authority.split()[1] not in self._authorities:
            return "another authority signed its certificate"
        return certificate.fault(self._target.key_alias or self._target.host, time.time())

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

    def _revoked_in(self, line: str) -> Path | str | None:
        key = line.split()[1]
        for entry in self._entries:
            if (entry.marker, entry.key) == ("@revoked", key):
                return entry.file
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
            ran = run_tool("ssh-keygen", "-Q", "-f", file, "/dev/stdin", stdin=f"{line}\n")
            return file if ran.returncode else None
        return file if key.encode() in listed.split() else None
