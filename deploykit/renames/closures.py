"""The classes that a queued closure's code names. Laravel stores each with its whole namespace."""

from collections.abc import Iterator
from typing import NamedTuple

from deploykit.php.source import Source, walk

_OPENING = b"<?php "


class Mention(NamedTuple):
    """A class's name in a closure's code, with its offset."""

    at: int
    name: bytes
    member_at: int
    member: bytes  # the constant or case after `::`, if there is one


def names_in_code(code: bytes) -> Iterator[Mention]:
    source = _OPENING + code + b";"
    for node in walk(Source(source).root):
        parent, start = node.parent, node.start_byte
        if node.type != "qualified_name" or not parent or parent.type == "function_call_expression":
            continue
        start += source.startswith(b"\\", start)
        member = (0, 0)
        if parent.type == "class_constant_access_expression":
            member = parent.children[-1].byte_range
        yield Mention(
            start - len(_OPENING),
            source[start : node.end_byte],
            member[0] - len(_OPENING),
            source[member[0] : member[1]],
        )
