"""A first deploy gives a site that works, or says before the build what it lacks."""

import re

import pytest

from deploykit.errors import Refused
from tests.lab import projects, wait_for
from tests.lab.site import Site
from tests.lab.support import APP, DEPLOY_PATH, read, write
from tests.scenarios.test_build import get
from tests.scenarios.test_permissions import as_root, can

KEY = f"base64:{'B' * 43}="
VISITS = {
    "routes/web.php": """<?php Route::get('/', function () {
        DB::table('visits')->insert(['id' => null]);
        Log::info('visited');
        return 'visit '.DB::table('visits')->count();
    });""",
    "routes/console.php": """<?php
        Artisan::command('visit', fn () => DB::table('visits')->insert(['id' => null]) ? 0 : 1);
        Schedule::command('visit');""",
    "database/migrations/2000_01_01_000000_visits.php": """<?php
        return new class extends Illuminate\\Database\\Migrations\\Migration {
            public function up() { Schema::create('visits', fn ($table) => $table->id()); }
        };""",
}
IN_WAL = """<?php return ['connections' => ['sqlite' => [
    'driver' => 'sqlite', 'database' => env('DB_DATABASE'), 'journal_mode' => 'wal']]];"""
NO_ACL = "rm /usr/bin/[gs]etfacl"


@pytest.fixture
def site(tmp_path, php):
    """With no APP_KEY among its variables."""
    with Site(tmp_path, php) as site:
        yield site


def set_env(fleet, **values):
    """None leaves a name out."""
    file = fleet.shop("host1") / "shared/.env"
    kept = [it for it in read(file).splitlines() if it.partition("=")[0] not in values]
    added = [f"{name}={value}" for name, value in values.items() if value is not None]
    file.write_text("\n".join([*kept, *added, ""]))


def test_from_an_empty_host_to_a_page_with_workers_and_a_scheduler(make_fleet):
    """Laravel's own settings, in folders that were made under a strict umask."""
    fleet = make_fleet(hosts=1, workers=0, empty=True, web=True, files=VISITS)
    url, project = fleet.urls["host1"], projects.clone(fleet)
    set_env(fleet, DB_DATABASE=None, APP_KEY="")
    as_root(fleet, "chown deploy ..; chmod 700 .. . shared; chmod 600 shared/.env")

    started = projects.init(fleet, project).json
    assert ["set APP_KEY" in it for it in started["missing"]] == [True]
    refused = fleet.deploy(build=["touch ~/built"])
    assert (refused.exit_code, fleet.releases("host1")) == (2, []), refused
    assert "shared/.env has no APP_KEY" in refused.json["error"]["cause"]
    assert fleet.run("host1", "ls", "/home/deploy").stdout == ""

    set_env(fleet, APP_KEY="too-short-a-secret")
    refused = fleet.deploy("--dry-run")
    assert "does not fit its cipher" in refused.stderr and "too-short" not in repr(refused)

    set_env(fleet, APP_KEY=KEY)
    assert (rehearsed := fleet.deploy("--dry-run")).exit_code == 0, rehearsed
    assert not (fleet.shop("host1") / "shared/database").exists()
    assert (first := fleet.deploy()).exit_code == 0, first
    assert get(url) == "visit 1"
    assert not can(fleet, "mail", "cat .env")

    program, cron = started["services"]
    [file] = re.findall(r"/etc/\S+", program["advice"])
    install = 'printf %s "$0" > "$1"; supervisorctl update'
    fleet.run("host1", "sh", "-ec", install, program["text"], file, user="root")
    wait_for(lambda: len(fleet.host("host1").running_workers(False)) == 2, what="the workers")
    fleet.run("host1", "env", "-i", "sh", "-c", cron["text"].split(maxsplit=5)[5])
    assert get(url) == "visit 3"

    assert (second := fleet.deploy(keep=1)).exit_code == 0, second
    assert second.json["hosts"][0]["workers"] == 2
    assert get(url) == "visit 4"
    line = cron["text"].replace("* /", "* deploy /")
    fleet.run("host1", "sh", "-ec", 'printf %s "$0" >> /etc/crontab', line, user="root")
    assert projects.init(fleet, project, "--force").json["services"] == []


@pytest.mark.parametrize(
    ("host_setup", "worker"),
    [("true", "mail"), (f"{NO_ACL}; sed -i '/^www-data:/s/$/deploy/' /etc/group", "deploy")],
    ids=["by ACL", "by group"],
)
def test_the_web_user_and_the_workers_share_a_database_and_its_journals(
    make_fleet, host_setup, worker
):
    program = f"[program:w]\ncommand=php {DEPLOY_PATH}/current/artisan queue:work\nuser={worker}\n"
    fleet = make_fleet(
        hosts=1,
        workers=0,
        empty=True,
        web=True,
        files=VISITS | {"config/database.php": IN_WAL},
        host_files={"etc/supervisor/conf.d/w.conf": f"{program}autostart=false\n"},
        env={"DB_DATABASE": (database := f"{DEPLOY_PATH}/shared/data/shop.db")},
    )
    as_root(fleet, host_setup)

    result = fleet.deploy(web_user="www-data")

    assert result.exit_code == 0, result
    # Whoever opens it first owns the journals, for as long as it stays open.
    hold = f"$db = new PDO('sqlite:{database}'); $db->query('select * from visits'); echo 'open';"
    holder = fleet.launch(*fleet.command("host1", "php", "-r", f"{hold} sleep(600);", user=worker))
    holder.wait_for_output("open")
    assert (fleet.shop("host1") / "shared/data/shop.db-wal").exists()
    assert get(fleet.urls["host1"]) == "visit 1"
    assert can(fleet, worker, "php artisan visit; touch storage/logs/worker.log")
    assert not can(fleet, "news", "php artisan visit")
    assert can(fleet, "deploy", f"umask 077; cat .env > {database}.env")
    assert not can(fleet, "news", f"cat {database}.env")


def test_what_cannot_be_mended_stops_a_first_deploy_and_is_said_on_later_ones(make_fleet):
    env = {"DB_DATABASE": "/home/deploy/shop.sqlite"}
    fleet = make_fleet(hosts=1, workers=0, empty=True, web=True, files=VISITS, env=env)
    as_root(fleet, "chmod 755 /home/deploy")

    refused = fleet.deploy()  # sshd would refuse a home that others may write

    assert (refused.exit_code, fleet.current("host1")) == (2, None), refused
    assert "www-data cannot write the SQLite database" in refused.json["error"]["cause"]

    assert fleet.deploy(web_user="deploy").exit_code == 0
    set_env(fleet, APP_KEY=None)
    later = fleet.deploy()
    assert later.exit_code == 0, later
    assert "cannot write the SQLite database" in later.stderr and "has no APP_KEY" in later.stderr

    as_root(fleet, f"rm -r current shared/storage; {NO_ACL}; echo APP_KEY={KEY} >> shared/.env")
    assert "www-data cannot write to storage" in fleet.deploy().json["error"]["cause"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, r"shared/\.env is missing"),
        (f"# APP_KEY={KEY}\nOLD_APP_KEY={KEY}", "has no APP_KEY"),
        (f'APP_KEY={KEY}\r\nAPP_KEY="" # later\r\n', "has no APP_KEY"),
        ("APP_KEY=null", "has no APP_KEY"),
        (f"\ufeffexport APP_KEY = '{KEY}' # ours", None),
    ],
)
def test_the_key_is_read_as_laravel_would(site, text, cause):
    if text is not None:
        write(site.shared / ".env", text)
    if cause is None:
        site.build()
    else:
        with pytest.raises(Refused, match=cause) as refusal:
            site.build(build=("false",))
        assert KEY not in repr(vars(refusal.value))
        assert (site.shared / ".env").exists() == (text is not None)


def test_settings_may_come_from_the_build_or_the_config_but_a_lost_env_is_named(site):
    site.commit({"config/app.php": "<?php return ['key' => file_get_contents('/run/key')];"})
    site.build(scratch=True)
    site.commit(delete=["config/app.php"])
    site.deploy(build=("cat env.example > .env",))
    assert read(site.shared / ".env") == read(APP / "env.example")

    (site.shared / ".env").unlink()
    with pytest.raises(Refused, match=r"\.env is gone"):
        site.build()
