"""Mail that never reaches a queue, although any mailable could."""

import re

from deploykit.audit.analysis.entries import MAILABLE
from deploykit.audit.classes.code import Code
from deploykit.audit.payloads.problems import short

_SHOULD_QUEUE = "Illuminate\\Contracts\\Queue\\ShouldQueue"


def is_never_queued(name: str, code: Code) -> bool:
    """Whether the app makes this mailable, and only to send it at once or from a notification."""
    facts = code.find(name)
    if facts is None or not facts.is_a(MAILABLE) or facts.is_a(_SHOULD_QUEUE):
        return False
    word = rf"\b{re.escape(short(name))}\b"
    sources = code.sources_with(word).items()
    texts = [it.text.decode(errors="replace") for file, it in sources if file != facts.file]
    return bool(texts) and not any(_may_queue(word, text) for text in texts)


def _may_queue(word: str, php: str) -> bool:
    """Any mention may, unless it is known not to."""
    made = rf"new\s+[\w\\]*{word}"
    harmless = [
        rf"^use [\w\\]*{word};",
        rf"(?:->|::)send(?:Now)?\(\s*{made}",
        # What toMail() returns is made in the worker.
        rf"function\s+toMail\((?:(?!\bfunction\b).)*?\breturn\s+\(?\s*{made}",
    ]
    rest = re.sub("|".join(harmless), "", php, flags=re.MULTILINE | re.DOTALL)
    return re.search(word, rest) is not None
