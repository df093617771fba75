"""An app that is not at the root of its repository."""

import tomllib

import pytest

from deploykit.errors import Refused
from tests.lab.apps import job
from tests.lab.deployer import DEPLOYKIT
from tests.lab.projects import run_in
from tests.lab.repository import Repository
from tests.lab.site import names_in
from tests.lab.support import read

FOLDER = "apps/the [api]"


def move_app(git, top):
    names = [it.name for it in top.iterdir() if it.name != ".git"]
    (top / FOLDER).mkdir(parents=True)
    git("mv", *names, FOLDER)


@pytest.mark.parametrize("submodule", [False, True])
def test_only_the_subdirectory_becomes_the_release(site, tmp_path, submodule):
    site.commit({".htaccess": "hidden"})
    whole = names_in(site.folder(site.deploy()))
    move_app(site.git, site.repository.dir)
    if submodule:
        Repository(tmp_path / "lib", {"name": "lib"})
        allowed = ("-c", "protocol.file.allow=always")
        site.git(*allowed, "submodule", "-q", "add", "../lib", f"{FOLDER}/app/lib")
    site.commit({"frontend/index.html": "", "app/not-the-apps.txt": ""})

    folder = site.folder(site.deploy(subdirectory=FOLDER))

    assert names_in(folder) == whole
    assert not (folder / "app/not-the-apps.txt").exists()
    assert (folder / "app/lib/name").exists() == submodule
    with pytest.raises(Refused, match="backend"):
        site.build(subdirectory="backend")


def test_the_refusal_of_a_repository_without_an_app_names_the_subdirectory(site):
    move_app(site.git, site.repository.dir)
    site.commit()

    with pytest.raises(Refused) as refusal:
        site.build()

    assert f'subdirectory = "{FOLDER}"' in refusal.value.fix


@pytest.mark.parametrize("start", [".", FOLDER])
def test_init_finds_the_app_and_fix_and_deploy_work_from_there(make_fleet, start):
    fleet = make_fleet(hosts=1, workers=1, files=job("SendBill"))
    move_app(fleet.git, fleet.repo)
    fleet.commit()
    here, old = fleet.repo / start, fleet.repo / FOLDER / "app/Jobs/SendBill.php"

    def run(*words):
        result = run_in(here, DEPLOYKIT, *words)
        assert result.exit_code == 0, result

    server = ["--host", "host1", "--ssh-config", fleet.ssh_config, "--repository", fleet.repo]
    run("init", *server, "--ci", "github")
    playbook = here / "playbooks/production.toml"
    assert tomllib.loads(read(playbook))["subdirectory"] == FOLDER
    check, deploy = (
        read(here / f".github/workflows/{it}.yml")
        for it in ("check-queued-jobs", "deploy-production")
    )
    assert f'working-directory: "{FOLDER}"' in check
    assert ("../../playbooks/production.toml" in check) == (start == ".")
    assert ("working-directory" in deploy) == (start == FOLDER)

    playbook.write_text(f'build = ["true"]\n{read(playbook)}')
    fleet.push(3, job="SendBill", queue="nobody")
    old.with_stem("SendInvoice").write_text(read(old).replace("SendBill", "SendInvoice"))
    old.unlink()
    run("fix", "--write")
    fleet.commit()
    run("deploy")
    fleet.artisan("host1", "queue:work", "--queue=nobody", "--stop-when-empty")
    fleet.assert_jobs_unharmed()
