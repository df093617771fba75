"""Takes a job's JSON apart, and readies its command for the pattern of its kind.

A host does the same with the same expressions, in `app/php/sifting/sieve.php`.
"""

import re
from contextlib import suppress
from functools import cache

import pcre2

from deploykit.audit.matching.grammar import JSON_NUMBER, JSON_TEXT, json_value, whole
from deploykit.audit.matching.spellings import KEY, PLAIN, TEXT, listed, literal
from deploykit.audit.payloads.envelopes import CONTEXT, OBJECT_HANDLER

MAX_BYTES = 2 << 20  # of a job that is matched
MAX_TARGETS = 32  # of references that are spelled out in one job
REFERENCE = r";r:([1-9]\d{0,4});"

_NAME = f'"({JSON_TEXT})"'
_SIMPLE = json_value(0)
# The end of a plain command is guessed. The pattern of its kind matches no wrong guess.
_COMMAND = rf'"((?>O:(?:[^}}]*+\}}(?!"))*+[^}}]*+\}}|(?!O:){JSON_TEXT}))"'
_DATA = f'"commandName": ?+{_NAME}|"command": ?+{_COMMAND}|"batchId": ?+{_SIMPLE}'
_MEMBERS = {
    "uuid": f'(?>"({PLAIN}*+)"|null)',
    "displayName": f"(?>{_NAME}|null)",
    "timeout": f"(?>null|({JSON_NUMBER}))",
    "data": listed("{", _DATA, "}"),
    CONTEXT: r"(?>null|\[\]|((?=\{)(?&json2)))",
    "id": f'(?>"({PLAIN}*+)"|null)',
    "attempts": r"(?>0|([1-9]\d{0,8}))",
    "job": f'"{literal(OBJECT_HANDLER)}(")',
}


def _member(*keys: str) -> str:
    """One of these, or one that no rule reads."""
    other = f'(?!(?:{"|".join(_MEMBERS)})"){PLAIN}*+": ?+{json_value(4)}'
    known = (f'{key}": ?+{_MEMBERS.get(key, _SIMPLE)}' for key in keys)
    return f'"(?>{"|".join(known)}|{other})'


def _optional(*keys: str) -> str:
    return "".join(f'(?:,"{key}":{_SIMPLE})?+' for key in keys)


# The same groups as in any order, in half the time.
_IN_LARAVELS_ORDER = (
    rf'\{{"uuid":{_MEMBERS["uuid"]},"displayName":{_NAME},"job":"{literal(OBJECT_HANDLER)}"'
    f'{_optional("maxTries", "maxExceptions", "failOnTimeout", "backoff")},"timeout":'
    f"{_MEMBERS['timeout']}{_optional('retryUntil', 'deleteWhenMissingModels')}"
    rf',"data":\{{"commandName":{_NAME},"command":{_COMMAND}{_optional("batchId")}\}}'
    rf"(?:,{_member('createdAt', CONTEXT, 'id', 'attempts', 'delay')})*+(\}})"
)
_IN_ANY_ORDER = listed("{", _member(*_MEMBERS), "}") + "(?(4)(?(5)(?(9)|(*F))|(*F))|(*F))"
# Its groups: uuid, displayName, timeout, commandName, command, Context, id and attempts.
ENVELOPE = whole(rf"\A(?|{_IN_LARAVELS_ORDER}|{_IN_ANY_ORDER})[\r\n]*+\z", 9)
# For a number, a colon, a key and a command: the enum case or object after so many values. Not one
# that may hold a closure, which is judged by the first place where it is met.
TARGET = whole(
    rf"\A(?&values){KEY}(E:{TEXT};|(?=O:)(?!.*?SerializableClosure)(?&value))",
    1,
)

_references = re.compile(REFERENCE.encode()).findall


def take_apart(job: bytes) -> list[bytes] | None:
    """Its kind, timeout, Context and command, as JSON has them. None if it is not ordinary."""
    parts = len(job) <= MAX_BYTES and substitute(compiled(ENVELOPE), b"$4\n$2\n$3\n$6\n$5", job)
    if not parts:
        return None
    name, shown, *rest = parts.split(b"\n", 4)
    # The framework's jobs each carry one of the app's classes, which is what they are shown as.
    return [b"%s %s" % (name, shown) if name.startswith(b"Illuminate\\") else name, *rest]


def spelled_out(command: bytes) -> bytes:
    """PHP writes an object or an enum case once, and then as the number of values before it.

    That differs with the size of every array on the way. A copy gives the same shape. Copies shift
    the later numbers, so the last comes first, and none is made unless no reference remains.
    """
    spelled = command
    for number in sorted(set(map(int, _references(command))), reverse=True)[:MAX_TARGETS]:
        before, reference = b"%d:i:0;" % (number - 1), b";r:%d;" % number
        if found := substitute(compiled(TARGET), b"$1\n", before + spelled):
            target, _, rest = found.partition(b"\n")
            if len(spelled) + rest.count(reference) * len(target) <= MAX_BYTES:
                spelled = spelled.removesuffix(rest) + rest.replace(reference, b";" + target)
    return command if b";r:" in spelled else spelled


def substitute(expression: pcre2.Pattern, template: bytes, text: bytes) -> bytes | None:
    """None if it does not match, or if matching takes more than PCRE allows."""
    try:
        result, matches = expression.subn(template, text)
    except pcre2.LibraryError:
        return None
    return bytes(result) if matches else None


def compile_expression(source: str) -> pcre2.Pattern:
    """Raises PatternError if it is too large."""
    expression = pcre2.compile(source.encode(), jit=False)
    with suppress(pcre2.LibraryError):  # a system may forbid it
        expression.jit_compile()
    return expression


compiled = cache(compile_expression)
