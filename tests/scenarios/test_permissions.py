"""The web user can write where it must, and nobody new can read the secrets."""

import pytest

from tests.lab.support import DEPLOY_PATH

CURRENT = f"{DEPLOY_PATH}/current"
CONFIG = "bootstrap/cache/config.php"
KEYS = {"build": ["php artisan config:cache", "echo built > storage/logs/today.log"]}


def can(fleet, user, text):
    """Whether the user can run this in the current release."""
    ran = fleet.run("host1", "sh", "-ec", f"cd {CURRENT}; {text}", user=user, check=False)
    return ran.returncode == 0


def as_root(fleet, text):
    fleet.run("host1", "sh", "-ec", f"cd {DEPLOY_PATH}; {text}", user="root")


@pytest.fixture
def fleet(make_fleet):
    return make_fleet(hosts=1, workers=0, empty=True, host_files={"etc/profile": "umask 077\n"})


@pytest.mark.parametrize(
    "host_setup",
    ["true", "rm /usr/bin/[gs]etfacl; sed -i '/^www-data:/s/$/deploy/' /etc/group"],
    ids=["by ACL", "by group"],
)
def test_the_web_user_writes_and_reads_what_it_must_and_others_cannot(fleet, host_setup):
    as_root(fleet, f"chmod 600 shared/.env; {host_setup}")
    keys = KEYS | {"web_user": "www-data", "shared": ["public/up"], "writable": ["public/up"]}

    result = fleet.deploy(**keys)

    assert result.exit_code == 0, result
    places = "storage/logs/today.log storage/app/public/a bootstrap/cache/a public/up/a"
    assert can(fleet, "www-data", f"cat {CONFIG}; for f in {places}; do echo >> $f; done")
    assert not can(fleet, "www-data", "echo >> artisan")
    assert can(fleet, "mail", "cat artisan")
    assert not can(fleet, "mail", f"cat {CONFIG}")
    assert can(fleet, "deploy", "php artisan config:cache")
    assert not can(fleet, "mail", f"cat {CONFIG}")

    assert can(fleet, "deploy", "mkdir storage/app/old; touch storage/app/old/file")
    old = fleet.shop("host1") / "shared/storage/app/old/file"
    untouched = old.stat().st_ctime_ns
    assert fleet.deploy(**keys).exit_code == 0
    assert old.stat().st_ctime_ns == untouched


def test_whoever_reads_env_can_read_the_cache_and_an_impossible_grant_is_refused(fleet):
    as_root(fleet, "chgrp www-data shared/.env; chmod 640 shared/.env")
    assert fleet.deploy(**KEYS).exit_code == 0
    assert can(fleet, "www-data", f"cat {CONFIG}")
    assert not can(fleet, "mail", f"cat {CONFIG}")

    as_root(fleet, "rm /usr/bin/[gs]etfacl")
    result = fleet.deploy(**KEYS)
    assert result.exit_code == 0, result
    assert "The config is not cached" in result.stderr
    assert not can(fleet, "deploy", f"test -e {CONFIG}")

    result = fleet.deploy(web_user="www-data")
    assert result.exit_code == 2, result
    assert "www-data cannot write to storage" in result.json["error"]["cause"]
