import os
import shlex
from pathlib import Path

import pytest

from deploykit import api
from tests.lab.everyday import AWKWARD, SECRET, Phpdotenv, Shop
from tests.lab.host import hand_over
from tests.lab.projects import Terminal
from tests.lab.support import DEPLOY_PATH, in_background, read, wait_for

TOKEN = "t0k3n-Vb7mKd4Rs1"


@pytest.fixture
def envs(fleet):
    """Each host's file, which gets its text back afterwards."""
    files = [fleet.shop(host) / "shared/.env" for host in fleet.hosts]
    before = [file.read_bytes() for file in files]
    fleet.settle()
    fleet.clear_stamps()
    yield files
    for file, text in zip(files, before, strict=True):
        file.write_bytes(text)


def texts(files):
    return [file.read_bytes() for file in files]


def setting(fleet, host):
    return fleet.artisan(host, "config:show", "shop.colour").stdout.split()[-1]


def command_lines_during(running):
    """Of every process on this machine, which the hosts share."""
    seen = set()

    def look():
        while running.running:
            for file in Path("/proc").glob("[0-9]*/cmdline"):
                try:
                    seen.add(file.read_bytes())
                except OSError:
                    continue  # it has ended

    in_background(look).join()
    return b"\n".join(seen)


def test_the_list_says_which_names_differ_and_shows_no_value(shop, envs):
    envs[0].write_text(read(envs[0]) + f"API_TOKEN={TOKEN}\nSAME='a b'\nONLY=\n")
    envs[1].write_text(read(envs[1]) + f'API_TOKEN=x{TOKEN}\nSAME="a b"\nBAD={TOKEN} 2\n')

    result = shop.invoke("env")

    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in result.stdout.splitlines()}
    assert (rows["API_TOKEN"], rows["SAME"]) == ("differs: host1 / host2", ""), result
    assert rows["ONLY"] == "missing on host2; empty on host1"
    assert f"line {len(read(envs[1]).splitlines())} of" in rows["Problem:"]
    assert not any(it in f"{result}{api.env(shop.playbook)}" for it in (TOKEN, SECRET))


def test_a_change_goes_live_under_load_and_keeps_the_rest_of_the_file(shop, fleet, envs, php):
    extra = '# Keys\nexport COLOUR=green # twice\nOLD="two\nlines"\nPEM="a\n# b\nc"\nLAST=1'
    windows = "\ufeff" + (read(envs[0]) + extra).replace("\n", "\r\n")
    envs[0].write_bytes(windows.encode())
    envs[0].chmod(0o440)
    real = fleet.shop("host2") / "secrets"
    envs[1].rename(real)
    envs[1].symlink_to("../secrets")
    before = texts(envs)
    values = {f"V{n}": it for n, it in enumerate(AWKWARD)} | {"COLOUR": "blue", "API_TOKEN": TOKEN}
    flags = [word for name in values for word in ("--set", name)]

    with fleet.producing(every=0.05, ms=20):
        running = shop.start("env", *flags, "--unset", "OLD", "--json", env=values)
        command_lines = command_lines_during(running)
    result = running.wait()

    assert result.exit_code == 0, result
    fleet.assert_jobs_unharmed()
    assert fleet.wait_for_jobs(fleet.push())[0].release == "blue"
    assert [setting(fleet, host) for host in fleet.hosts] == ["blue", "blue"]
    with Phpdotenv(php) as phpdotenv:
        for old, new in zip(before, texts(envs), strict=True):
            assert (
                phpdotenv(new) == {k: v for k, v in phpdotenv(old).items() if k != "OLD"} | values
            )
    kept = windows.replace("R=red", "R=blue").replace("=green", "=blue")
    assert envs[0].read_bytes().startswith(kept.replace('OLD="two\r\nlines"\r\n', "").encode())
    assert envs[0].stat().st_mode & 0o777 == 0o440 and envs[1].is_symlink()
    envs[0].chmod(0o644)
    for host, old, change in zip(fleet.hosts, before, result.json["changed"], strict=True):
        backup = fleet.shop(host) / os.path.relpath(change["backup"], DEPLOY_PATH)
        assert (backup.read_bytes(), backup.stat().st_mode & 0o777) == (old, 0o600)
        wait_for(lambda host=host: not list(fleet.shop(host).glob(".deploykit/private/*")))
    assert b"// deploykit agent" in command_lines
    assert TOKEN not in str(result) and TOKEN.encode() not in command_lines


def test_a_change_that_is_refused_never_reaches_a_host(shop, fleet, envs):
    before = [(file.read_bytes(), file.stat().st_mtime_ns) for file in envs]
    workers = fleet.worker_pids("host2")

    with pytest.raises(api.Refused, match="does not boot") as broken:
        api.change_env(shop.playbook, values={"COLOUR": "black", "API_TOKEN": TOKEN})
    with pytest.raises(api.Refused, match="no APP_KEY"):
        api.change_env(shop.playbook, unset=["APP_KEY"], roles=["worker"])
    dry = api.change_env(shop.playbook, values={"COLOUR": "pink"}, dry_run=True)

    assert "Bad token ***" in broken.value.output
    assert "Every host has its old .env" in broken.value.state
    assert [it.names for it in dry.changed] == [("COLOUR",), ("COLOUR",)]
    assert [(file.read_bytes(), file.stat().st_mtime_ns) for file in envs] == before
    assert fleet.worker_pids("host2") == workers


def test_a_change_that_makes_jobs_fail_is_taken_back(fleet, envs):
    before = texts(envs)

    with fleet.producing(every=0.1):
        result = Shop(fleet, queue={"watch": 10})("env", "--set", "COLOUR", env={"COLOUR": "grey"})

    assert result.exit_code == 6 and "Every host has its old .env" in result.stderr, result
    assert "deploykit retry" in result.stderr and fleet.start("retry").wait().exit_code == 0
    fleet.wait_for_jobs(fleet.queues.pushed)
    assert texts(envs) == before
    assert [setting(fleet, host) for host in fleet.hosts] == ["red", "red"]


def test_a_host_that_cannot_take_the_change_has_it_undone_on_the_others(shop, fleet, envs):
    held = fleet.start_held_job()
    running = shop.start("env", "--set", "COLOUR", env={"COLOUR": "pink"})
    running.wait_for_output("drain:")
    envs[1].write_text(f"{read(envs[1])}BY_HAND=1\n")
    before = texts(envs)
    fleet.finish(held)

    result = running.wait()

    assert result.exit_code == 4 and "Someone else has changed" in result.stderr, result
    assert texts(envs) == before
    assert [setting(fleet, host) for host in fleet.hosts] == ["red", "red"]


def test_an_edit_keeps_what_is_each_hosts_own(shop, fleet, envs, tmp_path):
    for number, file in enumerate(envs):
        file.write_text(f"{read(file)}NODE={number}\nOLD=1\n")
    envs[1].resolve().chmod(0o664)
    os.chown(envs[1], 0, -1)  # so that no copy by the SSH user could take its place
    before = texts(envs)

    def edit(change):
        editor = {"VISUAL": f"sed -i {shlex.quote(change)}", "XDG_RUNTIME_DIR": str(tmp_path)}
        return shop("env", "--edit", env=editor)

    slip = edit(f"s/^OLD=1/OLD={TOKEN} 2/")
    [kept] = tmp_path.glob("*/.env")
    assert slip.exit_code == 2 and str(kept) in slip.stderr and TOKEN not in str(slip), slip
    assert texts(envs) == before and kept.stat().st_mode & 0o777 == 0o600

    result = edit('s/^OLD=1/# why\\nNEW="${NODE} x"/')

    assert result.exit_code == 0, result
    assert read(envs[0]).endswith('NODE=0\n# why\nNEW="${NODE} x"\n')
    assert read(envs[1]).endswith('NODE=1\nNEW="${NODE} x"\n') and envs[1].stat().st_uid == 0
    assert list(tmp_path.glob("*/.env")) == [kept]
    hand_over(fleet.shop("host2"))


def test_a_value_typed_at_the_prompt_is_hidden_and_mends_an_app_that_does_not_boot(shop, envs):
    envs[1].write_text(f"{read(envs[1])}API_TOKEN=two words\n")
    argv = shop.argv("env", "--set", "API_TOKEN", "--host", "host2")

    with Terminal(shop.fleet.dir, *argv) as person:
        person.answer("Value of API_TOKEN", f"{TOKEN} #1\n")
        assert person.wait() == 0, person.shown.decode()

    assert TOKEN.encode() not in person.shown
    assert read(envs[1]).endswith(f"API_TOKEN='{TOKEN} #1'\n") and TOKEN not in read(envs[0])
