"""Requests for what only the app can do, with its key or with PHP. The workflow answers them."""

from collections.abc import Iterable

from deploykit.audit.classes.code import NotYetKnown

Request = tuple[str, tuple[bytes, ...]]


class Seals:
    """The answers that only the app can give, such as a decrypted job, and those still wanted."""

    def __init__(self) -> None:
        self.known: dict[Request, bytes | None] = {}
        self.wanted: set[Request] = set()

    def decrypt(self, command: bytes) -> bytes | None:
        return self._get("decrypt", command)

    def encrypt(self, plain: bytes, instead_of: bytes) -> bytes | None:
        """Equal jobs get ciphertexts of their own, since `instead_of` differs."""
        return self._get("encrypt", plain, instead_of)

    def sign(self, new: bytes, old: bytes, signature: bytes) -> bytes | None:
        """None unless the old signature holds: a forged closure must not gain a true one."""
        return self._get("sign", new, old, signature)

    def digest(self, name: bytes) -> bytes | None:
        """How Laravel hashes a job's display name for a lock's key."""
        return self._get("digest", name)

    def want_digests(self, names: Iterable[bytes]) -> None:
        """Has them fetched together, ahead of need."""
        self.wanted.update({("digest", (name,)) for name in names} - self.known.keys())

    def _get(self, topic: str, *arguments: bytes) -> bytes | None:
        if (topic, arguments) not in self.known:
            self.wanted.add((topic, arguments))
            raise NotYetKnown
        return self.known[topic, arguments]
