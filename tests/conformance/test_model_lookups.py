"""A model's new key or table has no repair, and a shim that 0.3.0 wrote for one stays safe.

`shims/CASE` holds the files that `deploykit fix --write` of 0.3.0 wrote for that case.
"""

import contextlib
import re
import shutil
from pathlib import Path

import pytest

from tests.conformance import auditor, mender, worker
from tests.conformance.apps import queued, read, write
from tests.conformance.test_fix_kinds import findings, named, run
from tests.lab.repository import migration

SHIMS = Path(__file__).with_name("shims")
MODEL = "app/Billing/Customer.php"
BY_TYPE, BY_MARK = "model-key-to-other-int", "model-key-column-dropped"
RULE = "changed-model-lookup"


@pytest.mark.parametrize("name", [BY_TYPE, "model-table-changed"])
def test_the_audit_and_fix_both_name_the_ways_forward(name, php, shared_valkey):
    [blocking] = auditor.audit(named(name), php, shared_valkey).blocking
    with queued(named(name), php, shared_valkey) as apps:
        answer = mender.run_fix(apps, "--write")

    [left] = answer["findings"]
    assert (answer["written"], answer["diff"], left["rule"]) == (False, "", RULE)
    assert "`deploykit fix` has no repair" in left["fix"]
    assert "deploykit fix" not in blocking["fix"]
    for advice in (blocking["fix"], left["fix"]):
        assert "--wait-for-clear" in advice
        assert r"--park 'App\Billing\Customer'" in advice


@contextlib.contextmanager
def shimmed(name, php, valkey):
    """A job from before the shim waits, and the new app has the shim."""
    with queued(named(name), php, valkey) as apps:
        shutil.copytree(SHIMS / name, apps.after, dirs_exist_ok=True)
        yield apps


def copy_without(method, app):
    copy = shutil.copytree(app, app.with_name(f"{app.name}-{method}"))
    text, count = re.subn(rf"(?s)public function {method}\(.*?\n    }}\n", "", read(copy / MODEL))
    assert count == 1
    write(copy / MODEL, text)
    return copy


@pytest.mark.parametrize(
    ("name", "dropping"),
    [
        (BY_TYPE, "Schema::table('customers', fn ($table) => $table->dropColumn('id'));"),
        (BY_MARK, "Schema::drop('customers_former_number');"),
    ],
)
def test_a_live_shim_passes_until_a_release_takes_away_a_part(name, dropping, php, shared_valkey):
    with shimmed(name, php, shared_valkey) as apps:
        live, blocked = apps.after, {(RULE, 1)}
        dropped = shutil.copytree(live, apps.folder / "dropped")
        [(path, text)] = migration(0, then=dropping).items()
        write(dropped / path, text)

        assert findings(apps, apps.before, live) == blocked, "a shim that is not live yet"
        assert findings(apps, live, live) == set(), "it is never called unneeded"
        assert findings(apps, live, dropped) == blocked
        for method in ("getQueueableId", "newQueryForRestoration"):
            assert findings(apps, live, copy_without(method, live)) == blocked
        output, error = worker.work(apps, live)

    assert ([it.split()[0] for it in output], error) == (["Northfield"], None)


def test_a_shim_with_marks_can_go_in_two_releases(php, shared_valkey):
    def queue_westgate(app):
        run(apps, app, "Send::dispatch(Customer::find('W'));")

    def work(app):
        return worker.work(apps, app).output

    with shimmed(BY_MARK, php, shared_valkey) as apps:
        assert work(apps.after) == ["Northfield"]
        (apps.after / "storage/emitted.log").unlink()
        reading = copy_without("getQueueableId", apps.after)
        plain = copy_without("newQueryForRestoration", reading)

        queue_westgate(apps.after)
        queue_westgate(reading)
        assert work(reading) == ["Westgate"] * 2
        queue_westgate(reading)
        assert work(plain) == ["Westgate"]
