"""A host's certificate. Paramiko takes the key out of one, and checks nothing else."""

import base64
from dataclasses import dataclass
from fnmatch import fnmatchcase

import paramiko
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    PublicFormat,
    SSHCertificate,
    SSHCertificateType,
    load_ssh_public_identity,
)


@dataclass(frozen=True)
class Certificate:
    line: str  # its type and its base64, as in a .pub file
    authority: str  # the same for the key that really signed it
    fields: SSHCertificate

    def fault(self, host: str, now: float) -> str | None:
        fields = self.fields
        names = [name.decode(errors="replace") for name in fields.valid_principals]
        if fields.type != SSHCertificateType.HOST or fields.critical_options:
            return "its certificate is not one for a host"
        if not fields.valid_after <= now < fields.valid_before:
            return "its certificate has expired, or is not valid yet"
        if names and not any(fnmatchcase(host, name.replace("[", "[[]")) for name in names):
            return f"its certificate is for {', '.join(names)}, not for {host}"
        return None


def read_certificate(blob: bytes) -> Certificate | None:
    """None unless its signature is good."""
    line = f"{paramiko.Message(blob).get_text()} {base64.b64encode(blob).decode()}"
    try:
        fields = load_ssh_public_identity(line.encode())
        assert isinstance(fields, SSHCertificate)
        fields.verify_cert_signature()
    except (ValueError, InvalidSignature, UnsupportedAlgorithm):
        return None
    authority = fields.signature_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    return Certificate(line, authority.decode(), fields)
