"""Changing names in a .env while every other byte stays. The grammar is that of phpdotenv 5."""

import re
from collections.abc import Iterator
from typing import NamedTuple

NAME = re.compile(r"[A-Za-z0-9_.]+")  # of those that deploykit will add
_BOM = "\ufeff"
_LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n|\Z)")
_SPACE = r"[ \t\n\r\v\f]"
_HEAD = re.compile(
    r"""[ \t]*(?:export[ \t]+)?(?P<quote>["']?)(?P<name>[\w.]+)(?P=quote)(?:[ \t]*=|\Z)"""
)
_VALUE = re.compile(
    rf"""(?:(?P<gap>{_SPACE}*)(?P<value>'[^']*'|"(?:[^"\\]|\\["\\$fnrtv])*+"|(?!['"])[^\s#]+))?"""
    rf"(?P<tail>{_SPACE}*(?:#.*)?)",
    re.DOTALL | re.ASCII,
)
_ESCAPES = {"\\": "\\", '"': '"', "$": "$", "\f": "f", "\n": "n", "\r": "r", "\t": "t", "\v": "v"}
_UNESCAPES = {letter: character for character, letter in _ESCAPES.items()}


class _Part(NamedTuple):
    """A line, or the lines of one value."""

    line: int
    text: str
    end: str  # its line break
    name: str | None = None
    head: str = ""  # the text before the value,
    value: str | None = None  # the value with its quotes, or None where the name has no `=`,
    tail: str = ""  # and the comment
    sound: bool = True


def quoted(value: str) -> str:
    """As it must be written for phpdotenv to read exactly this, with no `${NAME}` filled in."""
    if re.fullmatch(r"[\w./:@+,=%-]*", value, re.ASCII):
        return value
    if not re.search(r"""['\r\n]|=\"""", value):  # `="` could open a value of several lines
        return f"'{value}'"
    return '"' + "".join(f"\\{_ESCAPES[it]}" if it in _ESCAPES else it for it in value) + '"'


def meaning(written: str) -> tuple[str, ...]:
    """Equal for two spellings of one value. Every second item is a `${NAME}` to be filled in."""
    if written.startswith("'"):
        return (written[1:-1],)
    parts, escapes = [""], written.startswith('"')
    tokens = r"\$\{[\w.]+\}|\\.|." if escapes else r"\$\{[\w.]+\}|."
    text = re.sub(r"\r\n?", "\n", written[1:-1] if escapes else written)
    for token in re.findall(tokens, text, re.DOTALL):
        if token.startswith("${"):
            parts += [token, ""]
        else:
            parts[-1] += _UNESCAPES.get(token[1:], token)
    return tuple(parts)


def values(text: str) -> dict[str, str]:
    """Each name's value as it is written. As for Laravel, the last of a name's lines counts."""
    last = {part.name: part.value for part in _parts(text) if part.name}
    return {name: value for name, value in last.items() if value is not None}


def faulty_lines(text: str) -> list[int]:
    """Those that keep the app from booting."""
    return [part.line for part in _parts(text) if not part.sound]


def put(text: str, name: str, written: str) -> str:
    """Changes each line of that name, so that no old secret stays. A new name goes at the end."""
    parts = list(_parts(text))
    if all(part.name != name for part in parts):
        newline = next((part.end for part in parts if part.end), "\n")
        return f"{text}{newline if parts and not parts[-1].end else ''}{name}={written}{newline}"

    def line(part: _Part) -> str:
        # phpdotenv sees a value of several lines only if its quote follows the `=` at once.
        head = part.head.rstrip() if re.search(r"[\r\n]", written) else part.head
        return (head + written + part.tail if part.name == name else part.text) + part.end

    return _BOM * text.startswith(_BOM) + "".join(map(line, parts))


def drop(text: str, name: str) -> str:
    kept = (part.text + part.end for part in _parts(text) if part.name != name)
    return _BOM * text.startswith(_BOM) + "".join(kept)


def _parts(text: str) -> Iterator[_Part]:
    lines: list[tuple[str, str]] = _LINE.findall(text.removeprefix(_BOM))[:-1]
    at = 0
    while at < len(lines):
        last = _last_line(lines, at)
        whole = "".join(line + end for line, end in lines[at:last]) + lines[last][0]
        part = _part(at + 1, whole, lines[last][1])
        if not part.sound:  # a quote that is never closed must not swallow other names
            last, part = at, _part(at + 1, *lines[at])._replace(sound=False)
        yield part
        at = last + 1


def _last_line(lines: list[tuple[str, str]], first: int) -> int:
    def quotes(line: str) -> int:
        return len(re.findall(r'(?<!\\)"', line.replace("\\\\", "")))

    if not re.match(r'[^#]*="', lines[first][0]) or quotes(lines[first][0]) > 1:
        return first
    closing = (at for at in range(first + 1, len(lines)) if quotes(lines[at][0]))
    return next(closing, len(lines) - 1)


def _part(line: int, text: str, end: str) -> _Part:
    if text.strip(" \t\0\v")[:1] in ("", "#"):
        return _Part(line, text, end)
    if not (head := _HEAD.match(text)):
        return _Part(line, text, end, sound=False)
    if not head[0].endswith("="):
        return _Part(line, text, end, head["name"], f"{head[0]}=")
    rest = text[head.end() :]
    if not (found := _VALUE.fullmatch(rest)):
        return _Part(line, text, end, head["name"], head[0], rest, sound=False)
    tail = "" if re.search(r"[\r\n]", found["tail"]) else found["tail"]
    before = head[0] + (found["gap"] or "")
    return _Part(line, text, end, head["name"], before, found["value"] or "", tail)
