"""Everything else that runs the app: the web side, the scheduler and packages' daemons."""

import subprocess
import threading
import urllib.request

from tests.lab import apps
from tests.lab.fleet import CACHE_PREFIX, DEPLOY_PATH
from tests.lab.support import in_background, wait_for


def get(url):
    try:
        with urllib.request.urlopen(url, timeout=30) as response:
            return response.read().decode()
    except OSError as error:
        return str(error)


def test_nginx_answers_every_request_during_a_deploy_and_then_serves_the_new_release(make_fleet):
    fleet = make_fleet(web=True)
    fleet.commit(fleet.migration(1, ms=300))
    answers, done = {host: [] for host in fleet.hosts}, threading.Event()

    def browse(host):
        while not done.is_set():
            answers[host].append(get(fleet.urls[host]))

    browsers = [in_background(browse, host) for host in fleet.hosts]
    try:
        result = fleet.deploy(build=None, health_url=fleet.urls["host1"])
        wait_for(lambda: all(seen[-1] != "1" for seen in answers.values()))
    finally:
        done.set()
        for browser in browsers:
            browser.join()

    assert result.exit_code == 0, result
    for seen in answers.values():
        assert set(seen) == {"1", "2"}
        assert seen == sorted(seen)


def test_a_failed_health_check_rolls_back_unless_the_audit_forbids_it(make_fleet):
    fleet = make_fleet(hosts=1, web=True)
    fleet.commit(
        {"routes/web.php": "<?php Route::get('/', fn () => abort(500));"} | apps.job("Fresh")
    )
    url = f"{fleet.urls['host1']}?token=hunter2"

    result = fleet.deploy(health_url=url)

    assert result.exit_code == 4, result
    assert "HTTP 500" in result.stderr
    assert "hunter2" not in result.stderr
    assert get(url) == "1"
    fleet.assert_all_on("1")

    fleet.hold("hook")
    deploy = fleet.start(health_url=url, hooks={"after_resume": [apps.waiting_hook("hook")]})
    deploy.wait_for_output("hook is waiting")
    fleet.push(queue="later", job="Fresh")
    fleet.let_go("hook")

    assert deploy.wait().exit_code == 6
    assert "App\\Jobs\\Fresh" in deploy.output
    fleet.assert_all_on("3")


def test_other_processes_are_reloaded_or_reported(make_fleet):
    package = """
        $this->reloads('chat:restart');
        Artisan::command('chat:restart', fn () => touch(storage_path('chat-restarted')) ? 0 : 1);
        Artisan::command('report:build', fn () => App\\Stamps::work(7, 0, 'reports'));
    """
    fleet = make_fleet(hosts=1, files=apps.booting_with(package))
    fleet.commit(fleet.migration(1))
    fleet.hold(7)
    artisan = f"{DEPLOY_PATH}/current/artisan"
    with subprocess.Popen(fleet.command("host1", "php", artisan, "report:build")):
        [report] = wait_for(lambda: fleet.runs("reports"))
        result = fleet.deploy(reload=[f"echo web reloaded on $(readlink {DEPLOY_PATH}/current)"])
        fleet.let_go(7)

    assert result.exit_code == 0, result
    assert "web reloaded on releases/2" in result.stderr
    assert "`artisan report:build` is running during the migrations" in result.stderr
    assert f"finish on the old code: `artisan report:build` (pid {report.pid})" in result.stderr
    assert (fleet.shop("host1") / "shared/storage/chat-restarted").exists()
    assert fleet.cache.exists(f"{CACHE_PREFIX}illuminate:schedule:interrupt")
    assert fleet.supervisor_log("host1").count("exited:") == 2
