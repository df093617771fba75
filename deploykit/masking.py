"""What a secret looks like, and how those that this machine knows are kept out of text.

A host is sent these patterns too, so each must mean the same to Python and to PCRE. Whatever a
pattern's groups capture is the secret.
"""

import json
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TypeVar
from urllib.parse import quote, quote_plus, unquote

from deploykit.errors import DeploykitError

E = TypeVar("E", bound=BaseException)
Span = tuple[int, int]

STARS = "***"
SHORTEST = 6  # masking "1" or "true" would only garble the output

SECRET_NAME = (
    r"(?i:passw|passphrase|secret|token|credential|private|webhook|licen[sc]e|signature"
    r"|(?<![a-z])(?:pass|pwd?|pin|salt|pepper|auth|authorization|dsn|sig)(?![a-z])|keys?(?![a-z]))"
)
# By its last word, such a name holds a setting: PASSWORD_BROKER and KEY_PATH are no secrets.
SETTING_NAME = (
    r"(?i:(?<![a-z])(?:env|name|hosts?|port|driver|connection|store|database|db|prefix|queues?"
    r"|channel|stack|level|locale|timezone|region|bucket|path|dir|file|home|disk|mailer|client"
    r"|domains?|address|scheme|encryption|cluster|table|guard|broker|model|charset|collation"
    r"|version|socket|sock|ttl|timeout|lifetime|length|enabled|mode|engine|provider))$"
)
PATH = r"/(?:[a-z][a-z0-9]{1,11}|Users)/[^\s:]*"
# A password such as `shop` is also a part of paths and of longer words, which stay as they are.
WORD = r"^(?:[a-z]{1,10}|[0-9]{1,7}|[\s\S]{1,5})$"
ALONE = r"(?:(?<![\w/-])|(?<=-p)|(?<=[0-9]m))(%s)(?![\w/-])"  # also after -p, or a colour

_VALUE = r"(?!\$)[^\s&#;'\"`<>]*[^\s&#;'\"`<>.,:)\]]"
IN_URLS = (
    r"://[^\s/:@]*:([^\s/]+)@",
    r"(?i:https?)://([^\s/:@]{12,})(?::[^\s/]*)?@",
    rf"[?&;](?=[\w.-]{{0,40}}?{SECRET_NAME})[\w.-]+=({_VALUE})",
)
# Laravel quotes the value in .env that it cannot parse, which tends to be a password.
UNPARSED = r"Failed to parse dotenv file\.[^\[]{0,99}\[([^\r\n]*?)(?=\]\.|[\r\n]|$)"
TOKEN_IN_URL = r"(?<=[/=:])(?=[\w-]*[0-9A-Z])((?=[\w-]*?[A-Za-z0-9]{12})[\w-]{16,})(?![\w.-])"
UUID = r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"
JSON_STRING = r'"((?:[^"\\]++|\\.)*+)"'

_ARGUMENT = r"""(?:'([^'$]+)'|"([^"$]+)"|([^\s'"$`;&|-][^\s'"`;&|]*))"""
_IN_COMMANDS = (
    *IN_URLS,
    rf"(?<![\w-])(?=[\w-]*?{SECRET_NAME})[\w-]+(?:=|: +|\\?[\"']: *)"
    rf"(?:Bearer |Basic )?+{_ARGUMENT}",
    rf"(?<!\S)--(?=[\w-]*?{SECRET_NAME})[\w-]+ +{_ARGUMENT}",
    rf"\b(?:Bearer|Basic|(?:redis|valkey)-cli\b.*? -a|sshpass -p) +{_ARGUMENT}",
    rf"\b(?:mysql|mariadb)\w*\b.*? -p{_ARGUMENT}",
    r"(?<!\S)(?:-u|--user)[ =]?['\"]?[^\s:]*:([^\s'\"$]+)",
    r"(?<![\w/.-])((?=[\w-]*?(?:[0-9][A-Za-z]+){2}[0-9])[\w-]{20,})(?![\w/.-])",
)


class Mask:
    """Called with a text, it gives the text without its secrets. Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._patterns: dict[str, str] = {}  # replaced whole, so that readers need no lock

    def add(self, values: Iterable[str | None]) -> None:
        lines = {line.strip() for value in values for line in (value or "").splitlines()}
        forms = {form for line in lines if len(line) >= SHORTEST for form in _forms(line)}
        more = {it: (ALONE if re.match(WORD, it) else "(%s)") % re.escape(it) for it in forms}
        with self._lock:
            self._patterns = self._patterns | more

    def __call__(self, text: str) -> str:
        known = (pattern for form, pattern in self._patterns.items() if form in text)
        patterns = (*known, *IN_URLS, UNPARSED)
        return starred(text, [span for it in patterns for span in _captured(it, text)])

    def error(self, error: E) -> E:
        """Masks it in place, and the errors behind it, which a traceback would show."""
        chain: list[BaseException] = [error]
        for link in chain:
            link.args = tuple(self(it) if isinstance(it, str) else it for it in link.args)
            if isinstance(link, DeploykitError):
                link.cause, link.state = self(link.cause), self(link.state)
                link.fix, link.output = self(link.fix), self(link.output)
            chain += [it for it in (link.__cause__, link.__context__) if it and it not in chain]
        return error


def starred(text: str, spans: Iterable[Span]) -> str:
    """Spans may overlap. Line breaks stay, so the text keeps its number of lines."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            start, earlier_end = merged.pop()
            end = max(end, earlier_end)
        merged.append((start, end))
    parts, done = [], 0
    for start, end in merged:
        parts += [text[done:start], re.sub(r"[^\r\n]+", STARS, text[start:end])]
        done = end
    return "".join(parts) + text[done:]


def secrets_in_url(url: str) -> Iterator[str]:
    """Nobody knows what a server calls its token, so any value in the query may be one."""
    rest = re.sub(r"^\w+://[^/?]*", "", url)
    unnamed = (r"[?&](?:[^=&]*=)?+(?![a-z]{1,10}(?:&|$))([^=&#][^&#]*)", TOKEN_IN_URL, UUID)
    for found in (*_found(IN_URLS, url), *_found(unnamed, rest)):
        yield from (found, unquote(found))


def secrets_in_command(command: str) -> Iterator[str]:
    """Those that are written out in a hook or a build command."""
    found = list(_found(_IN_COMMANDS, command))
    for url in re.findall(r"https?://[^\s'\"`]+", command):
        found += secrets_in_url(url)
    return (it for it in found if not re.match(rf"\$|\.*/[\w./-]*$|{PATH}$", it))


def secrets_in_variables(variables: Mapping[str, str]) -> Iterator[str]:
    for name, value in variables.items():
        if not (re.search(SETTING_NAME, name) or re.fullmatch(PATH, value)):
            yield value
        yield from _found(IN_URLS, value)
        if value.startswith("{"):  # such as COMPOSER_AUTH, whose parts are printed one by one
            yield from _leaves(value)


def secrets_by_name(environment: Mapping[str, str]) -> Iterator[str]:
    """Of a process's own variables, such as a CI job's, most are nobody's secret."""
    for name, value in environment.items():
        if re.search(SECRET_NAME, name) and not re.match(f"/|{WORD}", value):
            yield from secrets_in_variables({name: value})


def _leaves(document: str) -> list[str]:
    found: list[object] = []
    with suppress(ValueError):
        json.loads(document, object_hook=lambda table: found.extend(table.values()))
    return [leaf for leaf in found if isinstance(leaf, str)]


def _forms(secret: str) -> set[str]:
    escaped, raw = json.dumps(secret)[1:-1], secret.encode(errors="replace")
    return {secret, quote(raw, safe=""), quote_plus(raw), escaped, escaped.replace("/", r"\/")}


def _captured(pattern: str, text: str) -> Iterator[Span]:
    for match in re.finditer(pattern, text):
        yield from (span for span in match.regs[1:] if span[0] < span[1])


def _found(patterns: Iterable[str], text: str) -> Iterator[str]:
    return (text[start:end] for pattern in patterns for start, end in _captured(pattern, text))
