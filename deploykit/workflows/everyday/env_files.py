"""Each host's .env as it is now, and how the hosts compare."""

from base64 import b64decode
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from deploykit import dotenv
from deploykit.errors import Refused
from deploykit.events import Emit
from deploykit.fleet.hosts import Host, connected
from deploykit.playbook import Playbook
from deploykit.releases import env_file
from deploykit.releases.replies import last_lines, said
from deploykit.workflows.everyday.choosing import chosen


@dataclass(frozen=True)
class EnvFile:
    host: str
    path: str
    exists: bool
    text: str = field(repr=False)  # bytes that are not UTF-8 are kept as surrogates


class EnvName(Struct, frozen=True, kw_only=True):
    name: str
    groups: tuple[tuple[str, ...], ...]  # the hosts that share each value
    missing: tuple[str, ...]  # these two are hosts as well
    empty: tuple[str, ...]
    differs: bool


class EnvNames(Struct, frozen=True, kw_only=True):
    hosts: tuple[str, ...]
    names: tuple[EnvName, ...]
    problems: tuple[str, ...] = ()


def read_on(host: Host) -> EnvFile:
    output = host.agent.run(env_file.read(host.paths)).output
    require_no_refusal(host, output)
    for (path,) in said(output, "file"):
        found = [b64decode(text) for (text,) in said(output, "text")]
        return EnvFile(
            host.name, path, bool(found), b"".join(found).decode(errors="surrogateescape")
        )
    raise Refused(
        f"The .env on {host.name} could not be read.",
        fix="Check that the SSH user can read the playbook's `path`.",
        output=last_lines(output),
    )


def require_no_refusal(host: Host, output: str) -> None:
    for cause, fix in said(output, "refuse"):
        raise Refused(f"On {host.name}: {cause}", fix=fix)


def read_all(
    playbook: Playbook, hosts: Sequence[str], roles: Sequence[str], skip: Sequence[str], emit: Emit
) -> list[EnvFile]:
    with connected(playbook, chosen(playbook, hosts, roles, skip), emit) as fleet:
        return fleet.each(read_on)


def env_names(
    playbook: Playbook,
    *,
    hosts: Sequence[str] = (),
    roles: Sequence[str] = (),
    skip_hosts: Sequence[str] = (),
    emit: Emit,
) -> EnvNames:
    return compare(read_all(playbook, hosts, roles, skip_hosts, emit))


def compare(files: Sequence[EnvFile]) -> EnvNames:
    """The result holds no value, nor a digest from which a short one could be guessed."""
    held = {file.host: dotenv.values(file.text) for file in files}
    names = []
    for name in sorted({name for values in held.values() for name in values}):
        groups: dict[tuple[str, ...], list[str]] = {}
        for host in (host for host in held if name in held[host]):
            groups.setdefault(dotenv.meaning(held[host][name]), []).append(host)
        missing = tuple(host for host in held if name not in held[host])
        names.append(
            EnvName(
                name=name,
                groups=tuple(map(tuple, groups.values())),
                missing=missing,
                empty=tuple(groups.get(("",), ())),
                differs=len(groups) > 1 or bool(missing),
            )
        )
    absent = [f"{it.host} has no {it.path}." for it in files if not it.exists]
    faults = filter(None, (fault_in(it.text, f"{it.path} on {it.host}") for it in files))
    return EnvNames(hosts=tuple(held), names=tuple(names), problems=(*absent, *faults))


def fault_in(text: str, title: str) -> str | None:
    """It gives numbers, since a line that does not parse tends to hold a password."""
    if not (lines := dotenv.faulty_lines(text)):
        return None
    numbers = ", ".join(map(str, lines[:10])) + ", ..." * (len(lines) > 10)
    return f"Laravel cannot read line{'s' * (len(lines) > 1)} {numbers} of {title}."
