"""What OpenSSH itself makes of a destination. Fabric's reading of ssh_config differs from it."""

import getpass
import hashlib
import json
import os
import re
import shlex
import socket
import subprocess
from collections import defaultdict
from pathlib import Path

from msgspec import Struct

from deploykit.errors import Refused

CONNECT_SECONDS = 10  # unless ssh_config has a ConnectTimeout
MAX_JUMPS = 8
TOOL_SECONDS = 30  # `Match exec` may run anything

# No part may pass for an option, or mean something to the shell that runs a ProxyCommand.
_DESTINATION = re.compile(
    r"""(?:ssh://)?
    (?:(?P<user>\w[\w.@+:-]*)@)?
    (?: (?P<bare>[0-9a-fA-F]*:[0-9a-fA-F]*:[\w:.%]*)
      | (?:\[(?P<bracketed>[\w:][\w:.%-]*)\]|(?P<name>\w[\w.+/=,-]*)) (?::(?P<port>[0-9]{1,5}))?
    )""",
    re.VERBOSE,
)


class Target(Struct, frozen=True, kw_only=True):
    """One machine, and how to log in to it."""

    name: str  # as the playbook or ProxyJump spells it
    command: str  # how a person would log in, for messages
    host: str
    port: int
    user: str
    timeout: float
    jump: "Target | None"
    proxy_command: str | None
    key_alias: str | None
    user_known_hosts: tuple[Path, ...]
    global_known_hosts: tuple[Path, ...]
    revoked_keys: Path | None
    identities: tuple[Path, ...]
    identities_only: bool
    certificates: tuple[Path, ...]
    agent: str | None  # a socket's path
    agent_to_forward: str | None

    @property
    def way_round(self) -> str:
        """For what OpenSSH can do and Paramiko cannot."""
        name, words = json.dumps(self.name), json.dumps(shlex.split(self.command))
        return (
            f"If `{self.command}` logs in without asking anything, have deploykit use it: "
            f"hosts = [{{ host = {name}, via = {words} }}]"
        )


def split_destination(destination: str) -> tuple[str | None, str, int | None]:
    """The user, host and port of `[user@]host[:port]`."""
    found = _DESTINATION.fullmatch(destination)
    if not found or not 0 < int(found["port"] or 22) < 65536:
        raise Refused(
            f"{destination!r} is not a host.",
            fix="Write an alias from your ssh config, or [user@]name[:port]. "
            "An IPv6 address with a port goes in brackets.",
        )
    host = found["bare"] or found["bracketed"] or found["name"]
    return found["user"], host, int(found["port"]) if found["port"] else None


def resolve(destination: str, ssh_config: Path | None, via: str = "", depth: int = 0) -> Target:
    if depth > MAX_JUMPS:
        raise Refused(
            f"The way to {destination} takes more than {MAX_JUMPS} jumps, or goes in a circle.",
            fix="Set `ProxyJump none` for the first jump host in your ssh config.",
        )
    user, host, port = split_destination(destination)
    flags = {"-F": ssh_config, "-J": via, "-l": user, "-p": port}
    options = [word for flag, value in flags.items() if value for word in (flag, str(value))]
    command = shlex.join(["ssh", *options, host])
    ran = run_tool("ssh", "-G", "-T", *options, "--", host)
    if ran.returncode:
        raise Refused(
            f"ssh cannot work out how to reach {destination}.",
            fix=f"Correct your ssh config until `{command}` works.",
            output=ran.stderr.strip(),
        )
    said = _Options(ran.stdout, host)
    jump = None
    if hops := said.one("proxyjump"):
        earlier, _, last = said.expand(hops).rpartition(",")
        jump = resolve(last, ssh_config, earlier, depth + 1)
    proxy, revoked = said.one("proxycommand"), said.paths("revokedhostkeys")
    agent = said.socket(said.all["identityagent"][0] if said.all["identityagent"] else "")
    forward = said.one("forwardagent")
    return Target(
        name=destination,
        command=command,
        host=said.one("hostname"),
        port=int(said.one("port")),
        user=said.one("user"),
        timeout=int(said.one("connecttimeout") or 0) or CONNECT_SECONDS,
        jump=jump,
        proxy_command=said.expand(proxy) or None,
        key_alias=said.one("hostkeyalias") or None,
        user_known_hosts=said.path_list("userknownhostsfile"),
        global_known_hosts=said.path_list("globalknownhostsfile"),
        revoked_keys=revoked[0] if revoked else None,
        identities=said.paths("identityfile"),
        identities_only=said.one("identitiesonly") == "yes",
        certificates=said.paths("certificatefile"),
        agent=agent,
        agent_to_forward=agent if forward in ("yes", "no") else said.socket(forward),
    )


def run_tool(*argv: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
    """Runs one of OpenSSH's programs away from the terminal, so that it cannot prompt."""
    try:
        return subprocess.run(
            argv,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=TOOL_SECONDS,
            start_new_session=True,
        )
    except OSError as error:
        raise Refused(
            f"Cannot run {argv[0]}: {error.strerror}.",
            fix="Install the OpenSSH client (openssh-client), and put it on PATH.",
        ) from None
    except subprocess.TimeoutExpired:
        raise Refused(
            f"{argv[0]} did not finish in {TOOL_SECONDS}s.",
            fix="Look in your ssh config for a `Match exec` or a file that hangs.",
        ) from None


class _Options:
    """The output of `ssh -G`, which leaves most `%` tokens, `~` and `${VARIABLES}` as written."""

    def __init__(self, output: str, alias: str) -> None:
        self.all: dict[str, list[str]] = defaultdict(list)
        for line in output.splitlines():
            name, _, value = line.partition(" ")
            self.all[name].append(value)
        here, host, port, user = socket.gethostname(), *map(self.one, ("hostname", "port", "user"))
        self._tokens = {
            "%": lambda: "%",
            "C": lambda: hashlib.sha1(os.fsencode(here + host + port + user)).hexdigest(),
            "d": lambda: str(Path.home()),
            "h": lambda: host,
            "i": lambda: str(os.getuid()),
            "k": lambda: self.one("hostkeyalias") or alias,
            "L": lambda: here.partition(".")[0],
            "l": lambda: here,
            "n": lambda: alias,
            "p": lambda: port,
            "r": lambda: user,
            "u": getpass.getuser,
        }

    def one(self, name: str) -> str:
        return next((value for value in self.all[name] if value != "none"), "")

    def expand(self, text: str) -> str:
        return re.sub(f"%([{''.join(self._tokens)}])", lambda m: self._tokens[m[1]](), text)

    def path(self, text: str) -> Path:
        text = re.sub(r"\$\{(\w+)\}", lambda m: os.environ.get(m[1], ""), self.expand(text))
        return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises for an unknown user)

    def paths(self, name: str) -> tuple[Path, ...]:
        return tuple(self.path(value) for value in self.all[name] if value != "none")

    def path_list(self, name: str) -> tuple[Path, ...]:
        """ssh joins these with spaces and no quotes, though a path may hold a space itself."""
        return tuple(self.path(text) for text in re.split(r" (?=[/~])", self.one(name)) if text)

    def socket(self, text: str) -> str | None:
        if text in ("", "SSH_AUTH_SOCK") or re.fullmatch(r"\$\w+", text):
            return os.environ.get(text.lstrip("$") or "SSH_AUTH_SOCK") or None
        return None if text == "none" else str(self.path(text))
