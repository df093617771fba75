"""A release is a whole, working site, and a build that fails says why and changes nothing."""

import json
import os
import shutil
import subprocess
import urllib.request

import pytest

from deploykit.errors import Refused
from deploykit.playbook import HostSpec
from deploykit.releases import scripts
from tests.lab.fleet import Fleet
from tests.lab.host import hand_over, keygen
from tests.lab.processes import spawn
from tests.lab.site import names_in
from tests.lab.support import APP, DEPLOY_PATH, wait_for, write

_BUNDLER = """#!/usr/bin/env node
const fs = require('fs');
fs.mkdirSync('public/build/assets', {recursive: true});
fs.copyFileSync('resources/js/app.js', 'public/build/assets/app-1a2b.js');
fs.writeFileSync('public/build/manifest.json', JSON.stringify({
  'resources/js/app.js': {file: 'assets/app-1a2b.js', src: 'resources/js/app.js', isEntry: true},
}));
"""
_ROUTES = """<?php
Route::get('/', function () {
    file_put_contents(storage_path('app/public/visit.txt'), 'visited');
    return view('page');
});
"""
_PAGE = "@vite('resources/js/app.js') {{ Acme\\Greeter::TEXT }} from {{ basename(base_path()) }}"
SHOP = {
    "composer.json": json.dumps(
        json.loads((APP / "composer.json").read_text())
        | {
            "repositories": [{"type": "path", "url": "packages/*"}, {"packagist": False}],
            "require": {"acme/greeter": "1.0.0"},
            "require-dev": {"acme/debugger": "1.0.0"},
        }
    ),
    "packages/greeter/composer.json": json.dumps(
        {"name": "acme/greeter", "version": "1.0.0", "autoload": {"psr-4": {"Acme\\": ""}}}
    ),
    "packages/greeter/Greeter.php": "<?php namespace Acme; class Greeter { const TEXT = 'Hello'; }",
    "packages/debugger/composer.json": '{"name": "acme/debugger", "version": "1.0.0"}',
    "package.json": json.dumps(
        {"scripts": {"build": "bundle"}, "devDependencies": {"bundle": "file:tools/bundle"}}
    ),
    "tools/bundle/package.json": '{"name": "bundle", "version": "1.0.0", "bin": "index.js"}',
    "tools/bundle/index.js": _BUNDLER,
    "resources/js/app.js": "console.log('shop')",
    "resources/views/page.blade.php": _PAGE,
    "routes/web.php": _ROUTES,
}


def get(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, timeout=60) as response:
        return response.read().decode()


def test_the_default_build_makes_a_site_that_answers_throughout_the_next_deploy(make_fleet):
    fleet = make_fleet(hosts=1, workers=0, empty=True, web=True, files=SHOP)
    url, shop = fleet.urls["host1"], fleet.shop("host1")
    (shop / "shared/.env").chmod(0o600)
    keys = {"build": None, "env": {"NODE_ENV": "production"}}

    result = fleet.deploy(**keys)

    assert result.exit_code == 0, result
    assert "/build/assets/app-1a2b.js" in get(url)
    assert "Hello from 1" in get(url)
    assert get(f"{url}/build/assets/app-1a2b.js") == "console.log('shop')"
    assert get(f"{url}/storage/visit.txt") == "visited"
    assert names_in(shop / "current/vendor/acme") == ["greeter"]
    assert "Greeter" in (shop / "current/vendor/composer/autoload_classmap.php").read_text()

    compiled = {file: file.stat().st_mtime_ns for file in shop.glob("releases/1/**/views/*.php")}
    assert [file for file in compiled if "Greeter" in file.read_text() and "cache" in file.parts]
    second, pages = fleet.start(**keys), []
    wait_for(lambda: pages.append(get(url)) or not second.running, 180, "the deploy to end")
    assert second.wait().exit_code == 0, second.output
    assert pages and all("Hello" in page for page in pages)
    assert {file: file.stat().st_mtime_ns for file in compiled} == compiled
    wait_for(lambda: "Hello from 2" in get(url))


def test_building_leaves_the_views_that_another_tools_release_compiled(site):
    site.configure()
    live = site.shared / "storage/framework/views/live.php"
    write(live, "compiled")
    site.commit({"resources/views/page.blade.php": "page"})

    release = site.build(build=("php artisan view:cache",))
    assert list(site.folder(release).glob("bootstrap/cache/views/*.php"))

    site.commit(
        {"config/view.php": "<?php return ['compiled' => storage_path('framework/views')];"}
    )
    site.build(build=("php artisan optimize",))
    assert live.exists()


def test_a_part_of_optimize_that_fails_quietly_fails_the_build(site):
    site.configure()
    icons = """<?php
        Artisan::command('icons:cache', function () { $this->error('No icon set'); return 3; });
        Illuminate\\Support\\ServiceProvider::$optimizeCommands['icons'] = 'icons:cache';"""
    site.commit({"routes/console.php": icons})
    site.build(build=("php artisan optimize --no-ansi",))  # Laravel itself reports success

    with pytest.raises(Refused, match="php artisan optimize") as refusal:
        site.build(build=("php artisan optimize",))
    assert "No icon set" in refusal.value.output


def test_storage_is_linked_also_where_the_app_has_its_own_optimize(site):
    site.configure()
    site.commit({"routes/console.php": "<?php Artisan::command('optimize', fn () => 0);"})

    release = site.build(build=("php artisan storage:link", "php artisan optimize"))

    assert (site.folder(release) / "public/storage").is_symlink()
    assert not (site.folder(release) / "bootstrap/cache/config.php").exists()


def test_build_commands_run_in_order_and_none_after_one_that_fails(site, tmp_path):
    log = tmp_path / "ran"
    commands = (f"sleep 0.1; echo 1 >> {log}", f"echo 2 >> {log}; exit 3", f"echo 3 >> {log}")

    with pytest.raises(Refused, match="exit status 3"):
        site.build(build=commands)
    site.build(build=(f"echo next >> {log}",))  # its turn comes after all of those

    assert log.read_text().split() == ["1", "2", "next"]


def test_a_page_that_needs_vite_needs_a_manifest(site):
    welcome = "@if (file_exists(public_path('build/manifest.json'))) @vite('app.js') @endif"
    site.commit({"resources/views/welcome.blade.php": welcome})
    site.build()

    manifest = '{"app.js": {"file": "app.js"}}'
    site.commit(
        {"resources/views/page.blade.php": _PAGE, "public/vendor/a/manifest.json": manifest}
    )
    with pytest.raises(Refused, match="uses Vite"):
        site.build()

    site.commit({"public/dist/manifest.json": manifest, "public/hot": "http://localhost:5173"})
    assert not (site.folder(site.build()) / "public/hot").exists()


def test_php_and_composer_mean_the_hosts_php_in_every_command(site, tmp_path):
    php = tmp_path / "other php's/php8"
    write(php, '#!/bin/sh\necho "ran $*"\n')
    php.chmod(0o755)
    spec = HostSpec(host="here", path=str(site.path), php=str(php))
    text = "php one; sh -c 'php two'; composer three"

    output = site.run(scripts.command(site.host.paths, site.build(), spec, text, {}))

    assert [line.split()[-1] for line in output.splitlines() if line[:4] == "ran "] == [
        "one", "two", "three",
    ]  # fmt: skip


@pytest.fixture(scope="module")
def serving(root):
    """One fleet for the tests that must leave it as it is."""
    with Fleet(root, hosts=1, workers=1) as fleet:
        yield fleet


def assert_refused(fleet, result, cause, fix):
    assert result.exit_code == 2, result
    error = result.json["error"]
    assert cause in error["cause"], result
    assert fix in error["fix"], result
    assert error["state"].startswith("Nothing was")
    assert "Traceback" not in result.stderr
    assert fleet.releases("host1") == ["1"]
    assert fleet.current("host1") == "1"
    assert not fleet.paused()


@pytest.mark.parametrize(
    ("keys", "cause", "fix"),
    [
        ({"ref": "mian"}, "no branch, tag or commit 'mian'", "Did you mean 'main'?"),
        ({"ref": "0" * 39 + "1"}, "no branch, tag or commit", "Push it"),
        ({"repository": "/srv/no-such-repository"}, "Fetching 'main'", "Check `repository`"),
        ({"build": ["no-such-tool"]}, "a program is missing", "login PATH"),
        ({"build": ["echo laravel > vite.config.js"]}, "no public/build/manifest.json", "npm run"),
        ({"web_user": "nobody-here"}, "no user nobody-here", "`web_user`"),
    ],
)
def test_bad_input_is_refused_with_its_cause_and_fix(serving, keys, cause, fix):
    assert_refused(serving, serving.deploy(**keys), cause, fix)


def test_a_failed_build_shows_its_last_lines_without_secrets(serving):
    result = serving.deploy(build=['echo "bad $TOKEN"; exit 7'], env={"TOKEN": "top-secret"})

    assert_refused(serving, result, "failed on host1 with exit status 7", "deploy again")
    assert result.json["error"]["output"] == "bad ***"
    assert "top-secret" not in result.stdout + result.stderr


@pytest.mark.parametrize("tool", ["git", "composer", "npm"])
def test_a_missing_tool_is_named(make_fleet, tool):
    fleet = make_fleet(hosts=1, workers=0, files=SHOP)
    fleet.run("host1", "rm", f"/usr/bin/{tool}", user="root")
    assert_refused(fleet, fleet.deploy(build=None), "not on the login PATH", f"Install {tool}")


def test_an_unwritable_folder_and_a_full_disk_are_named(make_fleet):
    fleet = make_fleet(hosts=1, workers=0)
    host = fleet.host("host1")

    def put_on_a_small_disk(folder):
        """The mount is the host's own, so from outside the folder looks as it did."""
        inside = ["nsenter", "--mount", f"--target={host.processes()[1].outside_pid}"]
        mount = 'mount -t tmpfs -o size=512k tmpfs "$1"; cp -a "$0/." "$1"'
        paths = [host.shop / folder, f"{host.dir}/view{DEPLOY_PATH}/{folder}"]
        subprocess.run([*inside, "sh", "-ec", mount, *paths], check=True)

    (host.shop / "releases").chmod(0o555)
    assert_refused(fleet, fleet.deploy(), "permission was denied", "Let the SSH user write")
    (host.shop / "releases").chmod(0o755)

    put_on_a_small_disk("releases")
    fleet.commit({"big.txt": os.urandom(1 << 20).hex()})
    assert_refused(fleet, fleet.deploy(), "Checking out the code failed", "Free some space")
    assert fleet.run("host1", "ls", f"{DEPLOY_PATH}/releases").stdout == "1\n"

    shutil.rmtree(next(host.shop.glob(".deploykit/git/*/")))
    put_on_a_small_disk(".deploykit/git")
    assert_refused(fleet, fleet.deploy(), "the disk is full", "Free some space")


def test_hosts_with_different_pasts_and_odd_paths_get_the_same_release(make_fleet):
    fleet = make_fleet(workers=0)
    odd = fleet.shop("host2") / 'it\'s $(a) "shop"'
    write(odd / "releases/9/artisan", "")
    write(odd / "shared/.env", (fleet.shop("host2") / "shared/.env").read_text())
    hand_over(odd)
    commit = fleet.commit()

    hosts = ["host1", {"host": "host2", "path": f"{DEPLOY_PATH}/{odd.name}"}]
    result = fleet.deploy(hosts=hosts, build=["php artisan optimize"])

    assert result.exit_code == 0, result
    for path in (fleet.shop("host1"), odd):
        assert (path / "current").readlink().name == "10"
        assert (path / "current/REVISION").read_text() == f"{commit}\n"


def test_a_forwarded_agent_opens_a_private_repository(make_fleet):
    fleet = make_fleet(hosts=1, workers=0)
    host, key, socket = fleet.host("host1"), fleet.dir / "git_key", fleet.dir / "agent"
    address, sshd_port = "127.0.0.1", host.ports[0]
    keys = {"repository": f"ssh://deploy@{address}:{sshd_port}{fleet.repo}"}

    def add_line(file, line):
        fleet.run("host1", "sh", "-c", f'echo "$0" >> ~/.ssh/{file}', line)

    def deploy(**more):
        playbook = fleet.playbook(**keys, **more)
        env = {"SSH_AUTH_SOCK": str(socket)}
        return fleet.deploykit("deploy", "--playbook", playbook, "--json", env=env)

    with spawn(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL) as agent:
        try:
            add_line("authorized_keys", keygen(key))
            wait_for(socket.exists)
            env = os.environ | {"SSH_AUTH_SOCK": str(socket)}
            subprocess.run(["ssh-add", "-q", key], env=env, check=True)

            assert_refused(fleet, deploy(), "does not trust the git server's key", "known_hosts")
            add_line("known_hosts", f"[{address}]:{sshd_port} {host.key}")
            assert_refused(fleet, deploy(), "refused access", "forward_agent = true")
            result = deploy(forward_agent=True)
        finally:
            agent.kill()

    assert result.exit_code == 0, result
    assert fleet.current("host1") == "2"
