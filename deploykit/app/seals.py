"""Asks a probe to open and seal what takes the app's key."""

from base64 import b64encode
from collections.abc import Sequence

from deploykit.app.client import App
from deploykit.app.questions import about_code
from deploykit.renames.seals import Request


def answer(probe: App, requests: Sequence[Request]) -> list[bytes | None]:
    encoded = [(topic, [b64encode(it).decode() for it in parts]) for topic, parts in requests]
    return probe.answer(about_code.seals(requests=encoded))
