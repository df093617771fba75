"""Takes the serialized values out of jobs, and puts those of one class together."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from deploykit.audit.envelopes import context_entries
from deploykit.audit.patterns import BETWEEN
from deploykit.facts import Head

WORTH_DECRYPTING = 64  # jobs; of fewer, too many would be decrypted again for the full parse

Decrypt = Callable[[list[str]], list[bytes | None]]


class Kind(NamedTuple):
    """All that counts in a job's JSON, other than its serialized values."""

    name: str
    timeout: int | float | None
    context_entries: int
    encrypted: bool = False


class Group(NamedTuple):
    kind: Kind
    places: list[int]
    texts: list[bytes]  # each job's command, and then the entries of its Context


def by_kind(heads: Sequence[Head | None], decrypt: Decrypt) -> list[Group]:
    """Jobs that are out of the ordinary are left out."""
    contexts: dict[int, bytes] = {}
    found: dict[tuple[str, float | None, int], tuple[list[int], list[bytes]]]
    found = defaultdict(lambda: ([], []))
    for at, head in enumerate(heads):
        if head is not None:
            data, entries = head.data, 0
            if head.context is not None:
                values = context_entries(head.context)
                contexts[at], entries = BETWEEN.join([b"", *values]), len(values)
            places, texts = found[data.name, head.timeout, entries]
            places.append(at)
            texts.append(data.command.encode())

    # A command that is not like the first of its class will match nothing.
    groups = [Group(Kind(*key), *jobs) for key, jobs in found.items()]
    sealed = [group for group in groups if not group.texts[0].startswith(b"O:")]
    groups = [group for group in groups if group.texts[0].startswith(b"O:")]
    if sum(len(group.texts) for group in sealed) >= WORTH_DECRYPTING:
        groups += _opened(sealed, decrypt)
    for kind, places, texts in groups:
        if kind.context_entries:
            texts[:] = [text + contexts[at] for at, text in zip(places, texts, strict=True)]
    return groups


def _opened(groups: list[Group], decrypt: Decrypt) -> Iterator[Group]:
    opened = iter(decrypt([text.decode() for group in groups for text in group.texts]))
    for kind, places, texts in groups:
        plain = {
            at: text
            for at, command, text in zip(places, texts, opened, strict=False)
            if text
            and not command.startswith(b"O:")
            and not (kind.context_entries and BETWEEN in text)  # it would hide where that begins
        }
        yield Group(kind._replace(encrypted=True), list(plain), list(plain.values()))
