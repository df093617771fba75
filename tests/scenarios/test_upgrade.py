"""A site that release 0.3.0 deployed to goes on working. `upgrade/site.py` tells its story."""

import pytest

from tests.lab import wait_for
from tests.scenarios.test_blocked import counts
from tests.scenarios.test_operating import run
from tests.scenarios.upgrade import site
from tests.scenarios.upgrade.site import HOST, MAIL_JOBS, WHO


@pytest.fixture(params=site.STORES)
def store(request):
    return request.param


@pytest.fixture
def fleet(store, root, databases):
    with site.new_fleet(store, root, databases) as fleet:
        site.restore(fleet, store)
        yield fleet


def test_every_command_takes_over_from_0_3_0(fleet, store):
    mail = f"{store}:mail"
    parked = {("Gone", mail): 2}

    def status_with_mail_untouched():
        status = run(fleet, "status")
        assert [(it["queue"], it["who"]) for it in status["pauses"]] == [(mail, WHO)]
        assert (counts(status["parked"]), fleet.pending("mail")) == (parked, 3)
        assert status["lock"] is None
        return [(it["action"], it["release"], it["outcome"]) for it in status["deploys"]]

    def releases_that_ran(ids):
        return {it.release for it in fleet.wait_for_jobs(ids)}

    fleet.assert_all_on("3")
    old_deploys = [("deploy", "3", "success"), ("deploy", "2", "success")]
    assert status_with_mail_untouched() == old_deploys
    checkup = {it["rule"]: it for it in run(fleet, "doctor", code=2)["findings"]}
    faults = {rule for rule, it in checkup.items() if it["severity"] != "warning"}
    assert faults <= {"stop-wait", "no-persistence"}, "any lab fleet has these two"
    assert f"{mail} was paused by {WHO}" in checkup["forgotten-pause"]["problem"]

    # Only 0.3.0's record knows the rename: no playbook here has it.
    straggler = fleet.push(job="Old")
    wait_for(fleet.failed_jobs)
    run(fleet, "recover")
    assert releases_that_ran(straggler) == {"3"}

    too_soon = run(fleet, "retry", "--parked")
    assert (too_soon["queued"], counts(too_soon["left"])) == (0, parked)

    fleet.commit()
    with fleet.producing(every=0.1) as meanwhile:
        run(fleet, "deploy")
    fleet.assert_all_on("4")
    fleet.assert_jobs_unharmed(meanwhile)
    assert releases_that_ran(fleet.push(job="Fresh")) == {"4"}

    # Release 2 has Old and no Fresh, so the jobs that 0.3.0 renamed have to be renamed back.
    run(fleet, "rollback", "--to", "2")
    fleet.assert_all_on("2")
    new_runs = [("rollback", "2", "success"), ("deploy", "4", "success")]
    history = status_with_mail_untouched()
    assert (history[:2], history[-2:]) == (new_runs, old_deploys)

    assert run(fleet, "retry", "--parked")["queued"] == 2
    assert run(fleet, "resume", "--queue", "mail")["pauses"] == []
    waiting = [number for ids in MAIL_JOBS.values() for number in ids]
    assert releases_that_ran(waiting) == {"2"}
    assert sorted(it.id for it in fleet.runs() if it.id in waiting) == waiting
    assert (fleet.failed_jobs(), fleet.holds(HOST)) == ([], [])
