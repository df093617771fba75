"""Nothing is forgotten: parked jobs, a flag that names nothing, a commit that was rolled back."""

from tests.lab import apps
from tests.lab.deployer import DEPLOYKIT
from tests.lab.projects import Terminal
from tests.scenarios.test_blocked import OLD, OLD_FILE, healthy_while


def test_a_misspelt_flag_is_corrected_and_parked_jobs_are_brought_up_until_they_have_run(
    make_fleet,
):
    def doctor():
        findings = fleet.start("doctor").wait().json["findings"]
        return [it for it in findings if it["rule"] == "parked-jobs"]

    fleet = make_fleet(hosts=1, workers=1, files=apps.job("Old"))
    fleet.artisan("host1", "queue:pause", "redis:default")
    old = fleet.push(3, job="Old")
    fleet.commit(delete=[OLD_FILE])

    blocked = fleet.deploy("--park", "Old", "--allow", "AppJobsOld", "--allow", "App\\Jobs\\Stamp")
    assert blocked.exit_code == 3, blocked
    for said in (
        f"--park Old matches no waiting job that would be harmed. Did you mean '{OLD}'?",
        f"--allow AppJobsOld matches no finding. Did you mean '{OLD}'?",
        f"only lets that class fail during the watch. What blocks is '{OLD}'.",
    ):
        assert said in blocked.stderr

    parked = fleet.deploy("--park", OLD, queue={"watch": 0})
    assert parked.exit_code == 0 and "matches no" not in parked.stderr, parked
    fleet.artisan("host1", "queue:resume", "redis:default")
    [stuck] = doctor()
    assert (stuck["severity"], stuck["class"], stuck["count"]) == ("warning", OLD, 3)
    assert "They cannot run yet" in stuck["problem"] and "no such class" in stuck["problem"]
    assert "They cannot run yet" in fleet.start("rollback", "--dry-run").wait().stderr

    fleet.commit(apps.job("Old"))
    mended = fleet.deploy(hooks={"on_success": ["echo was $DEPLOYKIT_PREVIOUS_RELEASE"]})
    assert mended.exit_code == 0, mended
    assert f"3 {OLD} jobs from redis:default have been parked" in mended.stderr
    assert f"They can run now. Run `deploykit retry --parked --class '{OLD}'`" in mended.stderr
    assert "was 2" in mended.stderr
    assert "They can run now" in doctor()[0]["problem"]
    assert not fleet.runs()

    retried = fleet.start("retry", "--parked", "--class", OLD, "--allow", "Olde").wait()
    assert f"--allow Olde matches no finding. Did you mean '{OLD}'?" in retried.stderr
    fleet.assert_jobs_unharmed(old)
    assert doctor() == []


def test_a_commit_that_was_rolled_back_is_asked_about_at_a_terminal_and_named_elsewhere(make_fleet):
    def at_a_terminal(keys, *flags):
        with Terminal(fleet.dir, DEPLOYKIT, "deploy", "--playbook", fleet.playbook(), *flags) as it:
            if keys:
                it.answer("again?", keys)
            return it.wait(), " ".join(it.shown.decode().split())

    fleet = make_fleet(hosts=1, workers=0)
    commit = fleet.commit()
    with healthy_while(lambda: fleet.current("host1") == "1") as url:
        unhealthy = fleet.deploy("--allow", "Nothing", health_url=url)
    assert unhealthy.exit_code == 4 and "was rolled back" not in unhealthy.stderr, unhealthy
    assert unhealthy.stderr.count("matches no finding") == 1

    for keys, exit_code in (("\n", 2), ("\x03", 4)):
        ended, shown = at_a_terminal(keys)
        assert (ended, fleet.releases("host1")) == (exit_code, ["1", "2"]), shown
        assert f"Commit {commit[:10]} was rolled back automatically on" in shown
    assert (at_a_terminal("y\n")[0], fleet.current("host1")) == (0, "3")
    assert "rolled back" not in fleet.deploy("--dry-run").stderr

    undo = (DEPLOYKIT, "rollback", "--playbook", fleet.playbook())
    assert fleet.launch(*undo, env={"GITHUB_ACTOR": "ci-user"}).wait().exit_code == 0
    assert "This deploys it again" in at_a_terminal(None, "--dry-run")[1]
    in_ci = fleet.deploy()
    assert in_ci.exit_code == 0 and "was rolled back by ci-user@" in in_ci.stderr, in_ci

    assert fleet.launch(*undo).wait().exit_code == 0
    assert (at_a_terminal(None, "--yes")[0], fleet.current("host1")) == (0, "5")
