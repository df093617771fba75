"""Takes the serialized values out of jobs, and puts those of one class together."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from deploykit.audit.matching.spellings import BETWEEN
from deploykit.audit.payloads.envelopes import context_entries
from deploykit.facts import Head

WORTH_DECRYPTING = 64  # jobs; of fewer, too many would be decrypted again for the full parse

Decrypt = Callable[[list[str]], list[bytes | None]]

_decode_strings = msgspec.json.Decoder(list[str]).decode


class Kind(NamedTuple):
    """All that counts in a job's JSON, other than its serialized values."""

    name: str
    timeout: int | float | None
    context_keys: tuple[str, ...]
    carried: bytes | None = None  # such as the mail in a job of the framework's; only for speed
    encrypted: bool = False


class Group(NamedTuple):
    """The jobs of one kind in a page."""

    kind: Kind
    places: list[int]
    commands: bytes | list[bytes]  # a JSON array, which is cheap to pass on, or else decrypted
    contexts: list[bytes]  # for each job, if this kind has any

    def texts(self) -> list[bytes]:
        """Each job's command, and then the entries of its Context."""
        commands = self.commands
        if isinstance(commands, bytes):
            commands = list(map(str.encode, _strings(commands)))
        return list(map(bytes.__add__, commands, self.contexts)) if self.contexts else commands


def by_kind(heads: Sequence[Head | None], decrypt: Decrypt) -> list[Group]:
    """Jobs that are out of the ordinary are left out."""
    contexts: dict[int, bytes] = {}
    found: dict[tuple[Any, ...], tuple[list[int], list[msgspec.Raw]]]
    found = defaultdict(lambda: ([], []))
    for at, head in enumerate(heads):
        if head is not None:
            data, keys = head.data, ()
            if head.context is not None and (entries := context_entries(head.context)):
                keys, values = zip(*entries, strict=True)
                contexts[at] = BETWEEN + BETWEEN.join(values)
            places, commands = found[data.name, head.timeout, keys]
            places.append(at)
            commands.append(data.command)
    for key in [key for key in found if key[0].startswith("Illuminate\\")]:
        for at, command in zip(*found.pop(key), strict=True):
            places, commands = found[*key, (head := heads[at]) and bytes(head.shown)]
            places.append(at)
            commands.append(command)

    # A command that is not like the first of its class will match nothing.
    groups, sealed = [], []
    for key, (places, commands) in found.items():
        kind, array = Kind(*key), msgspec.json.encode(commands)
        if array.startswith(b'["O:'):
            groups.append(Group(kind, places, array, []))
        else:
            sealed.append((kind, places, array))
    if sum(len(places) for _, places, _ in sealed) >= WORTH_DECRYPTING:
        groups += _opened(sealed, decrypt)
    for group in groups:
        if group.kind.context_keys:
            group.contexts.extend(map(contexts.__getitem__, group.places))
    return groups


def _opened(sealed: list[tuple[Kind, list[int], bytes]], decrypt: Decrypt) -> Iterator[Group]:
    of_each = [_strings(array) for _, _, array in sealed]
    opened = iter(decrypt([command for commands in of_each for command in commands]))
    for (kind, places, _), commands in zip(sealed, of_each, strict=True):
        plain = {
            at: text
            for at, command, text in zip(places, commands, opened, strict=False)
            if text
            and not command.startswith("O:")
            and not (kind.context_keys and BETWEEN in text)  # it would hide where that begins
        }
        yield Group(kind._replace(encrypted=True), list(plain), list(plain.values()), [])


def _strings(array: bytes) -> list[str]:
    """What is not a valid string becomes an empty one, which matches nothing."""
    try:
        return _decode_strings(array)
    except ValueError:
        items = msgspec.json.decode(array, type=list[msgspec.Raw])
        return [_strings(b"[%s]" % item)[0] for item in items] if len(items) > 1 else [""]
