"""Notifications, against a server on loopback."""

import json
import socket
from pathlib import Path

import pytest

from deploykit.errors import Abandoned, Refused
from deploykit.fleet.notifying import Notifier, message
from deploykit.fleet.records import Actor
from deploykit.loader import load_playbook
from deploykit.masking import Mask
from tests.lab.webhook import TOKEN, webhook


@pytest.fixture
def notify(tmp_path, monkeypatch):
    """Gives what was said about it."""

    def post(url, error=None, written="${CHAT_URL}"):
        file = Path(tmp_path, "staging.toml")
        file.write_text(
            f'repository = "a.git"\npath = "/srv/a"\nhosts = ["web"]\n[notify]\nurl = "{written}"'
        )
        monkeypatch.setenv("CHAT_URL", url) if url else monkeypatch.delenv("CHAT_URL", False)
        said = []
        Notifier(load_playbook(file), Actor.now("deploy"), Mask()).post(error, said.append)
        return " ".join(it.text for it in said)

    return post


def test_a_long_cause_leaves_room_for_what_to_do(notify):
    with webhook(429) as (url, taken):
        assert not notify(f"{url}\n", Abandoned("x" * 9000, state="y" * 9000, fix="Mend it."))

    [body] = taken
    assert "staging: deploy by" in body["text"] and "To do: Mend it." in body["content"]


@pytest.mark.parametrize("status", [302, 404])
def test_a_refusal_is_said_without_the_url(notify, status):
    with webhook(status) as (url, _):
        said = notify(url)

    assert f"answered {status}" in said and TOKEN not in said


def test_a_server_that_is_down_is_said(notify):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        assert "Connection refused" in notify(f"http://127.0.0.1:{unheard.getsockname()[1]}/")


def test_a_wrong_variable_stops_nothing_but_a_wrong_playbook_does(notify):
    assert "${CHAT_URL}, which is not set" in notify(None)
    assert "not a whole http" in notify("file:///etc/passwd")
    with pytest.raises(Refused, match="not a whole http"):
        notify(None, written="hooks.example/1")


def test_a_commits_subject_stays_text():
    body = json.loads(message("``` <!here> @everyone <https://a.example|b> &", "x> <!here"))

    assert body["text"] == "```''' &lt;!here&gt; @everyone &lt;https://a.example|b&gt; &amp;```"
    assert body["content"].count("`") == 6 and body["allowed_mentions"] == {"parse": []}
