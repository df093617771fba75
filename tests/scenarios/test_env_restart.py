"""`restart` takes an edited .env live, or refuses it with the old config cache intact."""

from tests.lab.support import APP, DEPLOY_PATH, read, wait_for
from tests.scenarios.test_in_place import start

# Jobs write the setting down in place of the release's name.
STAMPS = (APP / "app/Stamps.php").read_text()
FILES = {
    "app/Stamps.php": STAMPS.replace("basename(base_path())", "config('shop.colour')"),
    "config/shop.php": "<?php return ['colour' => env('COLOUR')];",
}


def colour_of_next_job(fleet):
    return fleet.wait_for_jobs(fleet.push())[0].release


def test_an_edited_env_is_judged_first_and_then_taken_live_under_load(make_fleet):
    fleet = make_fleet(hosts=2, workers=1, files=FILES, env={"COLOUR": "red"})
    envs = [fleet.shop(host) / "shared/.env" for host in fleet.hosts]
    cache, original = fleet.shop("host1") / "current/bootstrap/cache/config.php", read(envs[0])
    fleet.artisan("host1", "config:cache")  # host2 has none
    cache.chmod(0o640)
    cached, workers = read(cache), fleet.worker_pids("host1")

    def restart(line, *args, hosts=envs):
        for env in hosts:
            env.write_text(f"{original}{line}\n")
        return fleet.start("restart", *args, hooks={"before_pause": ["false"]}).wait()

    broken = restart("SECRET=two words", "--skip-host", "host2", hosts=envs[:1])
    assert broken.exit_code == 2 and "two words" not in str(broken), broken
    [waiting] = fleet.push(queue="later")
    fleet.queues.pushed.remove(waiting)
    moved = restart("REDIS_PREFIX=other-", "--skip-host", "host2", hosts=envs[:1])
    assert moved.exit_code == 2 and "stranded" in moved.stderr, moved
    keyless = restart("APP_KEY=", "--skip-host", "host2", hosts=envs[:1])
    assert keyless.exit_code == 2 and "no APP_KEY" in keyless.stderr, keyless
    dry = restart("COLOUR=blue", "--dry-run")
    assert "put the new config cache in place" in dry.json["plan"], dry
    assert (read(cache), fleet.worker_pids("host1")) == (cached, workers)

    with fleet.producing(every=0.05, ms=20):
        wait_for(fleet.stamps)
        result = restart("COLOUR=blue")

    assert result.exit_code == 0, result
    fleet.assert_jobs_unharmed()
    assert colour_of_next_job(fleet) == "blue"
    red, blue = ([run for run in fleet.runs() if run.release == it] for it in ("red", "blue"))
    assert max(run.end for run in red) < min(run.start for run in blue)
    assert "'blue'" in read(cache) and cache.stat().st_mode & 0o777 == 0o640
    assert not (fleet.shop("host2") / "current/bootstrap/cache/config.php").exists()
    wait_for(lambda: not list(fleet.shop("host1").glob(".deploykit/private/*")))


def test_a_checkout_is_restarted_where_it_stands(make_fleet):
    fleet = start(make_fleet, FILES, workers=1, env={"COLOUR": "red"})
    shop = fleet.shop("host1")
    fleet.run("host1", "php", f"{DEPLOY_PATH}/artisan", "config:cache")
    (shop / ".env").write_text(read(shop / ".env").replace("red\n", "blue\n"))

    result = fleet.start("restart", reload=[f"pwd > {DEPLOY_PATH}/reload.log"]).wait()

    assert result.exit_code == 0, result
    assert colour_of_next_job(fleet) == "blue"
    assert ".deploykit" not in read(shop / "bootstrap/cache/config.php")
    assert read(shop / "reload.log") == f"{DEPLOY_PATH}\n"
