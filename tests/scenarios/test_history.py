"""Those who were not at the terminal learn what happened: history, status and notifications."""

import json

from deploykit import api
from tests.lab import apps
from tests.lab.deployer import DEPLOYKIT
from tests.lab.support import read, wait_for
from tests.lab.webhook import TOKEN, webhook

SECRET = "hunter2-of-the-mail-server"
CI = {"GITHUB_SERVER_URL": "https://git.example", "GITHUB_REPOSITORY": "acme/shop"}
NOTIFY = {"notify": {"url": "${CHAT_URL}"}}


def run(fleet, *words, env=None, **keys):
    return fleet.deploykit(*words, "--playbook", fleet.playbook(**keys), env=env)


def test_each_run_is_listed_and_notified_and_its_output_is_kept(make_fleet):
    fleet = make_fleet(workers=1, env={"MAIL_PASSWORD": SECRET})
    fleet.commit(fleet.migration(1), message="Bill <!channel> in ```cents```")
    flood = f"seq 200000 | sed 's/$/ is a line of noise/'; echo {SECRET}; echo the end; false"

    with webhook() as (url, taken):
        env = {"CHAT_URL": url, "GITHUB_RUN_ID": "77", "GITHUB_ACTOR": "release-job", **CI}
        assert run(fleet, "deploy", env=env, **NOTIFY).exit_code == 0
        assert run(fleet, "deploy", "--dry-run", env=env, **NOTIFY).exit_code == 0
        assert run(fleet, "deploy", "--ref", "mian", env=env, **NOTIFY).exit_code == 2
        failed = run(fleet, "deploy", env=env, build=[flood], **NOTIFY)

    broken, mistyped, good = fleet.start("history").wait().json["deploys"]
    assert (good["outcome"], good["subject"]) == ("success", "Bill <!channel> in ```cents```")
    assert (len(good["migrations"]), good["who"].partition("@")[0]) == (1, "release-job")
    assert good["ci"] == "https://git.example/acme/shop/actions/runs/77"
    assert (mistyped["outcome"], mistyped["release"]) == ("refused", "")
    assert "no branch, tag or commit 'mian'" in mistyped["cause"]
    assert good["id"][-8:] in run(fleet, "history").stdout

    done, refused, _ = (it["text"] for it in taken)
    assert "deploy by release-job" in done and good["commit"][:10] in done and good["ci"] in done
    assert "<!channel>" not in done and done.count("```") == 2
    assert "Cause: " in refused and "To do: Did you mean 'main'?" in refused

    fleet.power_off("host1")
    shown = run(fleet, "history", broken["id"][-8:])
    assert "host2 | the end" in shown.stdout and "lines of output were not kept" in shown.stdout
    assert shown.stdout.endswith(failed.stderr[failed.stderr.index("Refused:") :])
    assert "Deployed release 2" in run(fleet, "history", good["id"]).stdout
    assert api.history(fleet.playbook(), id="last").transcript.error.exit_code == 2
    assert run(fleet, "history", "nothing").exit_code == 2
    kept = [read(it) for it in fleet.shop("host2").glob(".deploykit/output/*")]
    assert len(kept) == 3 and max(map(len, kept)) < 1_000_000
    for secret in (SECRET, TOKEN):
        assert secret not in "".join([*kept, shown.stdout, failed.stderr, json.dumps(taken)])


def test_a_killed_deploy_shows_in_status_and_is_told_of_by_a_host(make_fleet):
    fleet = make_fleet(workers=1)
    fleet.commit(fleet.migration(1, then='echo "said to nobody\\n";'))
    fleet.hold(1)

    with webhook() as (url, taken):
        playbook = fleet.playbook(**NOTIFY)
        deploy = fleet.launch(DEPLOYKIT, "deploy", "--playbook", playbook, env={"CHAT_URL": url})
        deploy.wait_until(lambda: fleet.runs("migrations"))
        running = api.status(playbook).running
        assert (running.doing, running.host, running.alone) == ("migrating", "host1", False)
        deploy.kill()
        wait_for(lambda: api.status(playbook).running.alone)
        assert "on host1; the machine that started it is gone" in run(fleet, "status").stdout
        fleet.let_go(1)
        fleet.wait_until_left_alone()

    [notification] = taken
    assert ": Done" in notification["content"] and "Sent by host1" in notification["content"]
    shown = run(fleet, "history", "last").stdout
    assert "unattended, went live" in shown and "step_1 said to nobody" in shown
    assert "preflight" in shown

    fleet.artisan("host2", "down")
    assert [it.in_maintenance for it in api.status(playbook).hosts] == [False, True]
    assert "In maintenance mode" in run(fleet, "status").stdout


def test_an_automatic_rollback_waits_for_no_job_and_tells_the_hooks_why(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, web=True)
    number = fleet.queues.new_id()
    fleet.hold(number)
    fleet.commit({"public/index.php": "<?php http_response_code(500);"})
    names = ("RELEASE", "PREVIOUS_RELEASE", "EXIT_CODE", "PLAYBOOK", "USER", "CAUSE")
    tell = "; ".join(f"printenv DEPLOYKIT_{name} >> {apps.STORAGE}/told" for name in names)
    hooks = {"after_resume": [apps.waiting_hook("busy")], "on_failure": [tell]}
    fleet.hold("busy")
    deploy = fleet.start(health_url=fleet.urls["host1"], hooks=hooks)
    deploy.wait_for_output("after_resume")
    fleet.push(ids=[number])
    [held] = wait_for(fleet.runs)
    fleet.let_go("busy")

    assert deploy.wait().exit_code == 4
    assert (fleet.current("host1"), fleet.finish(held).release) == ("1", "2")
    *told, user, cause = read(fleet.shop("host1") / "shared/storage/told").splitlines()
    assert told == ["2", "1", "4", "playbook-1"]
    assert "@" in user and "the health check" in cause
    assert "automatic rollback to 1" in run(fleet, "status").stdout
    assert "Rolling back." in run(fleet, "history", "last").stdout
    fleet.assert_jobs_unharmed()
