"""Where a host's secrets are, and which values count. The agent masks them before text leaves."""

from collections.abc import Iterable, Mapping

from deploykit.agent.steps import Step
from deploykit.masking import (
    ALONE,
    IN_URLS,
    JSON_STRING,
    PATH,
    SECRET_NAME,
    SETTING_NAME,
    STARS,
    TOKEN_IN_URL,
    UNPARSED,
    UUID,
    WORD,
)
from deploykit.releases.replies import MARK, PLAIN

# Lenient, and each line is tried by itself: a file that does not parse holds secrets too, and so
# does a line that is commented out. The first group is the name; each other is a reading of it.
_END = r"[ \t]*(?:\#|\r|$)"
_DOTENV = (
    r"(?m)(?:^|(?<=\r))(?:\xef\xbb\xbf)?[ \t#]*(?:export[ \t]+)?[\"']?([\w.-]+)[\"']?[ \t]*=[ \t]*"
    rf"(?=(?s:{JSON_STRING}){_END}|'([^']*+)'{_END}"
    r"|(?=[\"']?([^\s#\"']*))[\"']?((?:[ \t]*+[^\s#]|\#)*+))"
)
_SOURCES = [
    {
        "kind": "env",
        "folder": ".",
        "files": r"^\.env(?!.*\.(?:example|sample|dist|template|testing|dusk|ci|encrypted)\b)",
        "entries": _DOTENV,
    },
    {
        "kind": "auth",
        "folder": ".",
        "files": r"^auth\.json$",
        "entries": rf"{JSON_STRING}\s*:\s*{JSON_STRING}",
    },
    {  # what .env held when the release was built
        "kind": "config",
        "folder": "bootstrap/cache",
        "files": r"^config\.php$",
        "entries": r"'(\w+)' => '((?:[^'\\]++|\\.)*+)'",
    },
]
_COMPOSER_HOMES = [
    "${COMPOSER_HOME}",
    "${HOME}/.composer",
    "${HOME}/.config/composer",
    "${XDG_CONFIG_HOME}/composer",
]

_URL = r"[\w+]+://"
_NEVER = rf"(?i:\(?(?:null|true|false|empty|none)\)?)$|{_URL}|{PATH}$|\$\{{[\w.]+\}}$"
_HOST_OR_MAIL = r"(?:[\w.+-]+@)?(?:[a-z0-9-]+\.)+(?:[a-z]{2,8}|[0-9]+)(?::[0-9]+)?"
_CLASS = r"\\*(?:[A-Z]\w*\\+)+[A-Z]\w*"
_PLAIN = rf"(?:[A-Za-z][a-z]{{0,11}}|[0-9.,]{{1,9}}|{_HOST_OR_MAIL}|{_CLASS})$"
_IDENTIFIER = r"_?[A-Za-z][a-z]{0,11}(?:[_.:/-]+[A-Za-z][a-z]{0,11})*$"
_SECRET = rf"(?!.*{SETTING_NAME}).*{SECRET_NAME}"

# If `KIND NAME` matches the first pattern, what the second captures of the value is a secret.
_RULES = [
    (rf"^env {_SECRET}|^auth (?!username$)", rf"(?s)^(?!{_NEVER})(.{{4,}})"),
    (rf"^(?:env|auth) (?!.*{SETTING_NAME})", rf"(?s)^(?!{_NEVER}|{_PLAIN})(.{{6,}})"),
    (rf"^(?:config|login) {_SECRET}", rf"(?s)^(?!/|{_URL}|{_PLAIN}|{_IDENTIFIER})(.{{6,}})"),
    (rf"^\w+ {_SECRET}", r"base64:([^,\s]+)|(?:^|,)([^,\s]{12,})(?=,)|,([^,\s]{12,})$"),
    (rf"^\w+ {_SECRET}", rf'":\s*(?="[^"]{{6}}){JSON_STRING}'),
    (r"(?i)^\w+ .*hook", rf"^{_URL}[^/]+/(.{{8,}})"),
    (r"^env ", rf"(?:^{_URL}[^/?]*|\G(?!^)).*?(?:{TOKEN_IN_URL}|{UUID})"),
    ("", rf"^{_URL}[^/:@]*:(.+)@"),  # a password that should have been percent-encoded
    *(("", pattern) for pattern in IN_URLS),
]

RULES = {
    "sources": _SOURCES,
    "homes": _COMPOSER_HOMES,
    "values": _RULES,
    "shortest": 4,
    "piece": 12,  # so many characters of a secret in a row are masked, wherever it was cut
    "word": WORD,
    "alone": ALONE,
    "gap": r"(?:\s|\e\[[0-9;]*m|\xe2\x94\x82)++",  # what a console puts in when it wraps a line
    "ellipsis": r"(?<!\.)\.\.\.(?!\.)|\xe2\x80\xa6|\(truncated",
    "quoted": [UNPARSED, *IN_URLS],
    "answer": rf"(?m)(^{MARK} \S+ (?:[0-9a-f]*|[{PLAIN},]*,)$)",
    "stars": STARS,
}


def keep_secrets(folders: Iterable[str], variables: Mapping[str, str]) -> Step:
    """Besides these, the agent looks in each folder in which it starts a script or a probe."""
    return {"do": "keep_secrets", "rules": RULES, "folders": list(folders), "variables": variables}


def find_secrets(text: str) -> Step:
    """For a text that is on the deploying machine. Gives where they are, in bytes of UTF-8."""
    return {"do": "find_secrets", "text": text}
