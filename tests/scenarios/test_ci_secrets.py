"""A key and known hosts from variables, against a real sshd."""

import subprocess

import pytest

from deploykit.errors import Refused
from deploykit.ssh import secrets
from deploykit.ssh.network import Network
from tests.lab.sshd import Sshd, keygen

PASTED = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "no last newline": str.rstrip,
    "indented": lambda text: "\n  " + text.replace("\n", " \n  "),
    "bom": lambda text: "\ufeff" + text,
}


@pytest.fixture(scope="module")
def sshd(root, tmp_path_factory):
    with Sshd(root, tmp_path_factory.mktemp("secrets") / "sshd") as server:
        yield server


@pytest.fixture
def log_in(sshd, monkeypatch):
    monkeypatch.setattr(secrets, "_taken", {})

    def attempt(key, known=None):
        monkeypatch.setenv(secrets.KEY, key)
        monkeypatch.setenv(secrets.KNOWN_HOSTS, known or sshd.known_hosts.read_text())
        secrets.take_from_environment()
        config = sshd.config(IdentityFile="none", UserKnownHostsFile="/dev/null")
        with Network(config) as network:
            return b"".join(iter(network.connect("web").spawn(["whoami"]).receive, b""))

    return attempt


@pytest.mark.parametrize("pasted", PASTED.values(), ids=PASTED)
def test_they_work_however_they_were_pasted(sshd, log_in, pasted):
    key, known = sshd.identity.read_text(), sshd.known_hosts.read_text()
    assert log_in(pasted(key), pasted(known)) == b"root\n"


def test_a_wrong_secret_is_named_and_never_quoted(sshd, log_in, tmp_path):
    key, public = sshd.identity.read_text(), keygen(tmp_path / "other")
    subprocess.run(
        ["ssh-keygen", "-qt", "ed25519", "-N", "words", "-f", tmp_path / "k"], check=True
    )
    for given, known, cause in [
        ("", None, "DEPLOYKIT_SSH_KEY is set, but empty"),
        (public, None, "holds a public key"),
        (str(sshd.identity), None, "holds a path"),
        (key.replace("\n", "\\n"), None, "lost the key's line breaks"),
        (key[:200], None, "cannot be read"),
        ((tmp_path / "k").read_text(), None, "has a passphrase"),
        ((tmp_path / "other").read_text(), None, "refused the key in DEPLOYKIT_SSH_KEY"),
        (key, f"box {public}", "is not the one in DEPLOYKIT_KNOWN_HOSTS"),
        (key, f"elsewhere {public}", "add this line to DEPLOYKIT_KNOWN_HOSTS"),
    ]:
        with pytest.raises(Refused) as refusal:
            log_in(given, known)
        said = refusal.value.cause + refusal.value.fix
        assert cause in said
        assert key.split("\n")[2] not in said
