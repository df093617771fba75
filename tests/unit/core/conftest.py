import pytest

from deploykit.fleet import pauses
from deploykit.pools import drain, unseen


@pytest.fixture(autouse=True)
def no_rest(monkeypatch):
    monkeypatch.setattr(drain, "_ROUNDS_APART", 0)
    monkeypatch.setattr(unseen, "LOOK_SECONDS", 0.001)
    monkeypatch.setattr(pauses._ask_patiently.retry, "stop", lambda _: True)
