"""The audit on real hosts: alone, and while jobs keep arriving during a deploy."""

from tests.lab.apps import job, waiting_hook
from tests.lab.watch import live_state

SEND_BILL = "App\\Jobs\\SendBill"


def fleet_about_to_lose_a_job(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, files=job("SendBill"))
    fleet.commit(delete=["app/Jobs/SendBill.php"])
    return fleet


def test_auditing_a_ref_finds_jobs_on_an_unserved_queue_and_switches_nothing(make_fleet):
    fleet = fleet_about_to_lose_a_job(make_fleet)
    fleet.push(3, job="SendBill", queue="nobody")
    before = live_state(fleet)

    result = fleet.start("audit").wait()

    assert result.exit_code == 3, result
    [finding] = result.json["findings"]
    assert (finding["class"], finding["count"]) == (SEND_BILL, 3)
    assert finding["queues"] == ["redis:nobody"]
    assert live_state(fleet) == before


def test_a_job_queued_by_the_old_code_in_its_last_moment_is_parked(make_fleet):
    fleet = fleet_about_to_lose_a_job(make_fleet)
    fleet.hold("switched")
    deploying = fleet.start(hooks={"after_switch": [waiting_hook("switched")]})
    deploying.wait_for_output("switched is waiting")

    fleet.push(2, job="SendBill", queue="nobody")
    fleet.let_go("switched")
    result = deploying.wait()

    assert result.exit_code == 0, result
    assert [(it["class"], it["count"]) for it in result.json["parked"]] == [(SEND_BILL, 2)]
    assert fleet.pending("nobody") == 0
    assert [(f["class"], f["count"]) for f in result.json["findings"]] == [(SEND_BILL, 2)]
    assert not fleet.paused()
