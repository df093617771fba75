"""Spells out the enum cases that PHP, from their second mention on, writes as references.

A reference counts the values before it, so it differs with the size of every array on the way.
The case itself does not, and gives the same shape.
"""

import re
from functools import cache

from deploykit.audit.matching.spellings import BETWEEN, SCALAR, short_key, text_of

_CASE = rb'E:\d++:"[^"]{1,255}+";'  # a longer name, repeated, could fill the memory
_reference = re.compile(rb";(r:(\d{1,9});)\}*+\Z").search  # a string would end in a quote


def spell_out_cases(text: bytes) -> bytes:
    """In a job's command. It stays as it is unless it can be taken apart from end to end."""
    if b";r:" not in text:
        return text
    command, between, context = text.partition(BETWEEN)
    values = _value().findall(command)
    if sum(map(len, values)) < len(command):
        return text
    for at in [at for at, value in enumerate(values) if b";r:" in value]:
        found = _reference(values[at])
        if found and 1 < int(found[2]) <= at and (case := _case().match(values[int(found[2]) - 1])):
            values[at] = values[at][: found.start(1)] + case[1] + values[at][found.end(1) :]
    return b"".join([*values, between, context])


@cache
def _case() -> re.Pattern[bytes]:
    return re.compile(b"%s(%s)" % (short_key(), _CASE), re.DOTALL)


@cache
def _value() -> re.Pattern[bytes]:
    """Each that a reference counts, with its key and the braces after it."""
    opening = rb'(?:a|O:\d++:"[^"]++"):\d++:\{'
    value = b"|".join([b's:%s";' % text_of(range(1000)), SCALAR, opening, _CASE, rb"r:\d++;"])
    return re.compile(rb"(?:\A|%s)(?:%s)\}*+" % (short_key(), value), re.DOTALL)
