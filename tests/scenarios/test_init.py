"""On a server that deploykit has never seen, `init` and then `deploy` work with no file edited."""

import json
import shutil
import tomllib
from urllib.request import urlopen

from tests.lab import projects, versions
from tests.lab.deployer import DEPLOYKIT
from tests.lab.host import hand_over
from tests.lab.projects import Terminal, init, run_in
from tests.lab.support import DEPLOY_PATH, read, write

IGNORED = ".env\n/storage\n/shared\n/bootstrap/cache/*.php\n/public/storage\n"
TOKEN = "s3cret-t0ken"
UNREADABLE = f"https://someone:{TOKEN}@127.0.0.1:{{port}}/acme/repo.git"


def playbook_in(project, name="production"):
    return tomllib.loads(read(project / f"playbooks/{name}.toml"))


def files_on(fleet):
    """Of the site and the SSH user's home, but for what the workers write."""
    listing = ("-not", "-path", "*/storage/*", "-printf", "%p %T@\n")
    return fleet.run("host1", "find", "/var/www", "/home/deploy", *listing).stdout


def deploys_under_load(fleet, project):
    with fleet.producing(every=0.1):
        deployed = run_in(project, DEPLOYKIT, "deploy", "--json")
    assert deployed.exit_code == 0, deployed
    fleet.assert_jobs_unharmed()
    return deployed.json


def clone_to(fleet, folder, branch):
    projects.run_in(
        fleet.dir, "git", "clone", "-q", "--no-hardlinks", "-b", branch, fleet.repo, "c"
    )
    shutil.copytree(fleet.dir / "c", folder, dirs_exist_ok=True)


def keep_data_beside_the_code(fleet):
    shop = fleet.shop("host1")
    (shop / "shared/.env").rename(shop / ".env")
    for folder in ("app/public", "logs", "framework/views"):
        (shop / "storage" / folder).mkdir(parents=True)
    (shop / "shared/storage").symlink_to("../storage")  # where the lab reads the stamps


def test_a_deployer_site_is_taken_over_with_its_branch_its_links_and_its_php(make_fleet, root):
    php = next((root / "usr/bin").glob("php8*")).name
    work = f"{php} {DEPLOY_PATH}/current/artisan queue:work --sleep=0.2 --timeout=150"
    fleet = make_fleet(
        hosts=1,
        workers=1,
        program={"command": work},
        web=True,
        web_user="deploy",
        web_realpath=False,
    )
    shop, project = fleet.shop("host1"), fleet.dir / "not-a-checkout"
    fleet.git("checkout", "-qb", "release/live")
    commit = fleet.commit({"public/index.php": "<?php echo 'new';"})
    fleet.git("checkout", "-q", "main")
    entry = {
        "created_at": "2026-01-02T03:04:05+0000",
        "release_name": "1",
        "target": "release/live",
    }
    write(shop / ".dep/releases_log", json.dumps(entry).replace("/", "\\/") + "\n")
    write(shop / ".dep/repo/config", f'[remote "origin"]\n\turl = {fleet.repo}\n')
    write(shop / "shared/public/up.loads/logo.png", "logo")
    (shop / "releases/1/public/up.loads").symlink_to("../../../shared/public/up.loads")
    hand_over(shop)
    project.mkdir()
    assert urlopen(fleet.urls["host1"]).read() != b"new"
    before = files_on(fleet)

    started = init(fleet, project)

    assert started.exit_code == 0, started
    assert files_on(fleet) == before
    assert (started.json["servers"][0]["layout"], started.json["missing"]) == ("deployer", [])
    playbook = playbook_in(project)
    assert (playbook["php"], playbook["shared"]) == (php, ["public/up.loads/"])
    assert playbook["queue"] == {"drain_timeout": 180}
    assert deploys_under_load(fleet, project)["commit"] == commit
    assert urlopen(fleet.urls["host1"]).read() == b"new"


def test_a_standard_forge_site_is_warned_about_and_no_token_is_copied(make_fleet):
    fleet = make_fleet(
        hosts=1,
        workers=1,
        empty=True,
        files={".gitignore": IGNORED},
        program={"command": "php artisan queue:work --sleep=0.2", "directory": DEPLOY_PATH},
        host_files={"home/deploy/.forge/provisioned": ""},
    )
    shop, project = fleet.shop("host1"), projects.clone(fleet)
    clone_to(fleet, shop, "main")
    with_token = UNREADABLE.format(port=fleet.ssh_ports["host1"])  # which speaks no TLS
    run_in(
        shop,
        "git",
        "-c",
        "safe.directory=*",
        "config",
        "-f.git/config",
        "remote.origin.url",
        with_token,
    )
    keep_data_beside_the_code(fleet)
    hand_over(shop)
    fleet.start_workers()
    commit = fleet.commit()

    started = init(fleet, project)

    assert started.exit_code == 0, started
    assert started.json["servers"][0]["layout"] == "in-place"
    assert any("Forge" in it and "push-to-deploy" in it for it in started.json["warnings"])
    assert TOKEN not in repr(started) + read(project / "playbooks/production.toml")
    assert playbook_in(project)["repository"] == str(fleet.repo)  # the one that the host can read
    assert deploys_under_load(fleet, project)["commit"] == commit


def test_an_envoyer_site_is_chosen_at_a_terminal_among_other_apps(make_fleet):
    other = {"var/www/blog/artisan": "", "etc/nginx/conf.d/blog.conf": "root /var/www/blog/public;"}
    fleet = make_fleet(hosts=1, workers=1, empty=True, host_files=other)
    shop, project = fleet.shop("host1"), projects.clone(fleet)
    live = shop / "releases/20260102030405"
    fleet.stage(live.name)
    keep_data_beside_the_code(fleet)
    (live / "REVISION").unlink()
    for name in (".env", "storage"):
        (live / name).unlink()
        (live / name).symlink_to(f"{DEPLOY_PATH}/{name}")
    (shop / "current").symlink_to(f"{DEPLOY_PATH}/releases/{live.name}")
    hand_over(shop)
    fleet.start_workers()

    unattended = init(fleet, project)
    assert unattended.exit_code == 2, unattended
    assert "/var/www/blog, /var/www/shop" in unattended.json["error"]["cause"]
    assert not (project / "playbooks").exists()

    with Terminal(project, DEPLOYKIT, "init", "--ssh-config", fleet.ssh_config) as terminal:
        terminal.answer("servers", "host1\n")
        terminal.answer("CI job", "\n")
        terminal.answer(f"2. {DEPLOY_PATH}", "2\n")
        assert terminal.wait() == 0, terminal.shown.decode()
    assert b"laid out by Envoyer" in terminal.shown and b"push-to-deploy" in terminal.shown
    assert deploys_under_load(fleet, project)["release"] == "20260102030406"


def test_empty_servers_are_told_what_they_lack_and_then_get_a_first_release(make_fleet):
    fleet = make_fleet(hosts=2, workers=(0, 1), empty=True)
    project, env = projects.clone(fleet), fleet.shop("host1") / "shared/.env"
    run_in(project, "git", "checkout", "-qb", "my-feature")
    env.rename(env.with_name("aside"))

    started = init(fleet, project, "--path", DEPLOY_PATH)
    assert started.json["missing"] == [
        f"On host1: put the app's settings in {DEPLOY_PATH}/shared/.env."
    ], started
    env.with_name("aside").rename(env)
    started = init(fleet, project, "--force")

    assert (started.exit_code, started.json["missing"]) == (0, []), started
    assert [server["layout"] for server in started.json["servers"]] == ["empty", "empty"]
    assert playbook_in(project)["ref"] == "main"
    deployed = run_in(project, DEPLOYKIT, "deploy", "--json")
    assert deployed.exit_code == 0, deployed
    fleet.start_workers()
    fleet.assert_all_on(deployed.json["release"])

    mistyped = init(fleet, project, "--force", "--ref", "mian", "--php", "php9").json["missing"]
    assert [it.split("`")[1] for it in mistyped] == ["php9", "php9", "mian"]

    again = init(fleet, project, "--name", "staging", "--repository", fleet.dir / "nowhere")
    assert [server["layout"] for server in again.json["servers"]] == ["deploykit", "deploykit"]
    assert [it.count("Reading the repository failed") for it in again.json["missing"]] == [1, 1]
    assert again.json["next"][-1] == "deploykit deploy --playbook staging"


def test_a_host_with_no_plain_php_gets_its_own_and_a_reload_that_sudo_allows(make_fleet):
    """sudo is real. In place of PHP-FPM, which this root lacks, a process has its title."""
    unit = "[Service]\r\nWorkingDirectory=/data/api/current\r\nExecStart=php artisan horizon\r\n"
    host_files = {
        "etc/systemd/system/api.service": unit,
        "etc/apache2/sites-enabled/shop.conf": f'DocumentRoot "{DEPLOY_PATH}/current/public"\n',
        "etc/init.d/php8.4-fpm": '#!/bin/sh\necho "$1" > /tmp/told\n',
    }
    fleet = make_fleet(hosts=1, workers=0, host_files=host_files, **versions.on_laravel(10))
    project = projects.clone(fleet)
    master = "exec -a 'php-fpm: master process (/etc/php/8.4/fpm/php-fpm.conf)' sleep 600"
    set_up = f"rm /usr/bin/php; chmod +x /etc/init.d/php*; ({master}) > /dev/null 2>&1 &"
    fleet.run("host1", "bash", "-ec", set_up, user="root")

    assert "/data/api, /var/www/shop" in init(fleet, project).json["error"]["cause"]
    found = init(fleet, project, "--path", DEPLOY_PATH).json
    assert "no way to reload" in " ".join(found["warnings"])
    assert [it["kind"] for it in found["services"]] == ["supervisor", "cron"]
    assert all("/usr/bin/php8.4 " in it["text"] for it in found["services"])

    rules = "deploy ALL=(ALL) ALL\ndeploy ALL=NOPASSWD: /usr/sbin/service php8.4-fpm reload\n"
    fleet.run("host1", "sh", "-c", 'printf %s "$0" > /etc/sudoers.d/deploy', rules, user="root")
    started = init(fleet, project, "--path", DEPLOY_PATH, "--force")

    assert playbook_in(project)["php"] == "/usr/bin/php8.4", started
    assert ["needs composer" in it for it in started.json["missing"]] == [True]
    fleet.commit(delete=["composer.json"])
    assert (deployed := run_in(project, DEPLOYKIT, "deploy")).exit_code == 0, deployed
    assert fleet.run("host1", "cat", "/tmp/told").stdout == "reload\n"
