"""Which keys to offer, and in what order. Paramiko ignores IdentityAgent and IdentitiesOnly."""

import io
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import paramiko
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
    load_ssh_private_key,
)

from deploykit.errors import Refused
from deploykit.ssh import secrets
from deploykit.ssh.config import Target, run_tool
from deploykit.ssh.internals import AgentOnSocket

SIGN_SECONDS = 30  # an agent may wait for its owner's consent


class HungUp(Exception):
    """The server ended the connection, as it does after a few wrong keys. There are more to try."""


class Keyring:
    """The keys for one target. It serves Paramiko as an authentication strategy."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._agent = AgentOnSocket()
        self._notes: list[str] = []
        self._refused: list[str] = []
        self._keys = self._find(self._from_secret())
        self._next: _Key | None = None

    def authenticate(self, transport: Any) -> None:
        """Offers each key once. On a new connection it goes on where the last one ended."""
        self._next = self._next or next(self._keys, None)
        while key := self._next:
            try:
                wanted = transport.auth_publickey(self._target.user, key)
            except paramiko.BadAuthenticationType as error:
                raise self._needs(error.allowed_types) from None
            except (paramiko.SSHException, OSError, EOFError) as error:
                if "timeout" in str(error):
                    raise TimeoutError from None
                self._next = next(self._keys, None)
                if not (transport.is_active() or self._next or self._refused or key.failed):
                    self._next = key  # nothing says that the key was at fault
                    raise EOFError from None
                self._refused.append(key.label + (", which would not sign" if key.failed else ""))
                if self._next and not transport.is_active():
                    raise HungUp from None
            else:
                if transport.is_authenticated():
                    return
                self._notes.append(f"After {key.label} it also wants: {', '.join(wanted)}.")
                self._next = next(self._keys, None)
        target = self._target
        tried = f"It refused {'; '.join(self._refused)}." if self._refused else ""
        why = " ".join(filter(None, [tried, *self._notes])) or "There is no key to offer."
        raise Refused(f"Cannot log in to {target.name} as {target.user}. {why}", fix=self._remedy())

    def _remedy(self) -> str:
        target, given = self._target, secrets.secret(secrets.KEY)
        if given is None:
            return (
                "Load the right key with `ssh-add`, or set User and IdentityFile in your ssh "
                f"config, until `{target.command}` logs in without asking anything."
            )
        if not given:
            return "Check that the secret exists under that name, and that this job may read it."
        return (
            f"Add the public half of {secrets.KEY} to ~/.ssh/authorized_keys of {target.user} "
            "there, or name the right user in the playbook's `hosts`."
        )

    def close(self) -> None:
        self._agent.close()

    def _needs(self, methods: list[str]) -> Refused:
        target = self._target
        return Refused(
            f"Cannot log in to {target.name} as {target.user}: it wants "
            f"{' or '.join(methods) or 'something other than a key'}, and deploykit never prompts.",
            fix="Let that user log in with a key alone.",
        )

    def _from_secret(self) -> "_Key | None":
        if not (text := secrets.secret(secrets.KEY)):
            self._notes += [] if text is None else [f"{secrets.KEY} is set, but empty."]
            return None
        try:
            signer = _parse_private_key(text.encode())
        except Exception as error:  # each format fails in a way of its own
            locked = isinstance(error, TypeError)
            raise Refused(
                f"{secrets.KEY} " + ("has a passphrase." if locked else f"{_not_a_key(text)}."),
                fix="Set it to the whole text of a private key that has no passphrase, from its "
                "BEGIN line to its END line.",
            ) from None
        return _Key(f"the key in {secrets.KEY} ({signer.fingerprint})", signer, signer.fingerprint)

    def _find(self, given: "_Key | None") -> Iterator["_Key"]:
        """Configured keys come first, since a server allows only a few tries."""
        if given:
            yield from self._with_certificates(given)
        held = self._agent_keys()
        for file in self._target.identities:
            public = Path(f"{file}.pub")
            if not (source := next((f for f in (file, public) if os.access(f, os.F_OK)), None)):
                continue  # `ssh -G` lists the default names too
            fingerprint = _fingerprint(source) if held else None
            same = [key for key in held if key.fingerprint == fingerprint]
            held = [key for key in held if key not in same]
            for key in same or self._load(file):
                yield from self._with_certificates(key, Path(f"{file}-cert.pub"))
        if not self._target.identities_only:
            for key in held:
                yield from self._with_certificates(key)

    def _with_certificates(self, key: "_Key", *beside: Path) -> Iterator["_Key"]:
        for file in (*self._target.certificates, *beside):
            if os.access(file, os.R_OK) and _fingerprint(file) == key.fingerprint:
                with suppress(ValueError):
                    certificate = paramiko.PublicBlob.from_file(str(file))
                    yield _Key(str(file), key.signer, key.fingerprint, certificate)
        yield key

    def _load(self, file: Path) -> list["_Key"]:
        try:
            signer = _parse_private_key(file.read_bytes())
        except TypeError:
            self._notes.append(f"{file} has a passphrase, and is not in the agent.")
        except Exception:  # each format fails in a way of its own
            self._notes.append(f"{file} cannot be read as a private key, and is not in the agent.")
        else:
            return [_Key(str(file), signer, signer.fingerprint)]
        return []

    def _agent_keys(self) -> list["_Key"]:
        if not self._target.agent:
            return []
        try:
            self._agent.connect(connect_to_agent(self._target.agent))
        except (OSError, paramiko.SSHException):
            self._notes.append(f"The agent at {self._target.agent} does not answer.")
        keys = []
        for key in self._agent.get_keys():
            fingerprint = key.fingerprint
            key.inner_key = None  # or Paramiko would offer a certificate's bare key
            keys.append(_Key(f"the agent's key {key.comment or fingerprint}", key, fingerprint))
        return keys


class _Key:
    """What Paramiko needs of a key. A signer may be offered with a certificate and without."""

    def __init__(self, label: str, signer: Any, fingerprint: str, certificate: Any = None) -> None:
        self.label, self.signer, self.fingerprint = label, signer, fingerprint
        self.public_blob = certificate
        self.get_name, self.asbytes = signer.get_name, signer.asbytes
        self.failed = False

    def sign_ssh_data(self, data: bytes, algorithm: str | None = None) -> Any:
        self.failed = True
        signature = self.signer.sign_ssh_data(data, algorithm)
        self.failed = False
        return signature


def connect_to_agent(path: str) -> socket.socket:
    agent = socket.socket(socket.AF_UNIX)
    agent.settimeout(SIGN_SECONDS)
    try:
        agent.connect(path)
    except OSError:
        agent.close()
        raise
    return agent


def _not_a_key(text: str) -> str:
    """Why, without quoting any of it."""
    if text.startswith(("ssh-", "ecdsa-")):
        return "holds a public key, not a private one"
    if text.startswith(("/", "~")):
        return "holds a path, not the key's text"
    if "PRIVATE KEY" in text and text.count("\n") == 1:
        return "has lost the key's line breaks"
    return "cannot be read as a private key"


@lru_cache
def _parse_private_key(data: bytes) -> Any:
    """Paramiko's own reader fails on PKCS#8, and on OpenSSH keys that need no padding.

    Cached, because checking an RSA key takes longer than a login.
    """
    load = load_ssh_private_key if b"BEGIN OPENSSH" in data else load_pem_private_key
    key: Any = load(data, None)
    if isinstance(key, RSAPrivateKey):
        return paramiko.RSAKey(key=key)
    if isinstance(key, EllipticCurvePrivateKey):
        return paramiko.ECDSAKey(vals=(key, key.public_key()))
    text = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()
    return paramiko.Ed25519Key(file_obj=io.StringIO(text))


def _fingerprint(file: Path) -> str | None:
    """Of a public key, a certificate's key or a private key, even one with a passphrase."""
    words = run_tool("ssh-keygen", "-l", "-E", "sha256", "-f", file).stdout.split()
    return words[1] if len(words) > 1 else None
