"""A private key and known hosts from a CI job's variables. They stay in this process's memory."""

import os

KEY = "DEPLOYKIT_SSH_KEY"
KNOWN_HOSTS = "DEPLOYKIT_KNOWN_HOSTS"

_taken: dict[str, str] = {}


def take_from_environment() -> None:
    """After this, no hook, build or other child process inherits them."""
    for name in (KEY, KNOWN_HOSTS):
        if (value := os.environ.pop(name, None)) is not None:
            _taken[name] = value


def secret(name: str) -> str | None:
    """Its lines as a clean file has them, however they were pasted. None if it is not set."""
    if (value := _taken.get(name)) is None:
        return None
    lines = (line.strip() for line in value.removeprefix("\ufeff").strip().splitlines())
    return "".join(f"{line}\n" for line in lines)
