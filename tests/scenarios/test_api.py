"""A release job: the manual's tasks.py, with nothing but CI secrets to log in with."""

import re
import sys
from pathlib import Path

from deploykit import api
from tests.lab.apps import job

MANUAL = (Path(__file__).parents[2] / "docs/api.md").read_text()


def test_the_manuals_example_audits_and_deploys_and_hooks_get_no_secret(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, files=job("SendBill"))
    (fleet.dir / "tasks.py").write_text(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1])
    (fleet.dir / "playbooks").mkdir()
    hooks = {"before_pause": [{"run": "env > hook-env", "local": True}]}
    fleet.playbook(hooks=hooks).rename(fleet.dir / "playbooks/production.toml")
    secrets = {
        "DEPLOYKIT_SSH_KEY": fleet.identity.read_text(),
        "DEPLOYKIT_KNOWN_HOSTS": fleet.known_hosts.read_text(),
    }
    fleet.identity.unlink()
    fleet.known_hosts.unlink()

    def release():
        return fleet.launch(sys.executable, "-m", "invoke", "release", env=secrets).wait()

    done = release()
    assert (done.exit_code, done.stderr) == (0, ""), done
    assert re.search(r"^drain: .*Release 2 is live.\n\Z", done.stdout, re.DOTALL | re.MULTILINE)
    fleet.assert_all_on("2")
    inherited = (fleet.dir / "hook-env").read_text()
    assert "PATH=" in inherited
    assert not any(name in inherited for name in secrets)

    fleet.commit(delete=["app/Jobs/SendBill.php"])
    fleet.push(job="SendBill", queue="nobody")
    stopped = release()
    assert (stopped.exit_code, fleet.current("host1")) == (1, "2")
    assert stopped.stderr.startswith("App\\Jobs\\SendBill: ")


def test_a_broken_listener_stops_nothing(monkeypatch, caplog):
    def audit_checkouts(*folders, allow, failed, emit):
        emit(api.Notice("one"))
        emit(api.Notice("two"))
        return api.Report(jobs=len(allow))

    monkeypatch.setattr("deploykit.workflows.auditing.local.audit_checkouts", audit_checkouts)
    report = api.audit(live="a", candidate="b", allow="App\\Job", on_event=lambda _: 1 / 0)
    assert report.jobs == 1
    assert caplog.messages == ["on_event failed"] * 2


def test_every_name_is_in_the_manual():
    for name in api.__all__:
        assert f"`{name}" in MANUAL
