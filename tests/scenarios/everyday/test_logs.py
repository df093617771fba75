import os
import signal
from contextlib import closing

import pytest

from deploykit import api
from tests.lab.everyday import SECRET
from tests.lab.support import write


@pytest.fixture
def folders(fleet):
    found = [fleet.shop(host) / "shared/storage/logs" for host in fleet.hosts]
    for file in (file for folder in found for file in folder.iterdir()):
        file.unlink()
    return found


def add(file, text):
    with file.open("a") as log:
        log.write(text)


def test_the_end_of_each_log_is_labelled_masked_and_inert(shop, folders):
    one, two = folders
    (one / "laravel.log").write_bytes(
        f"old\n\nwith {SECRET}\r\n\x1b]0;x\a ##[error] ".encode() + b"\xff"
    )
    for name, text in {"2027-01-01": "a\n", "2027-01-02": "b\nc\nd\n", "2027-01-03": "e\n"}.items():
        write(two / f"laravel-{name}.log", text)
    write(two / "laravel.log", "from before the daily files\n")
    os.utime(two / "laravel.log", (1, 1))
    write(two / "horizon.log", "other\n")

    result = shop.invoke("logs", "--lines", "3")

    assert result.stdout.splitlines() == [
        "host1 | ",
        "host1 | with ***",
        "host1 | \\x1b]0;x\\x07 #\\x23[error] \ufffd",
        *(f"host2 | {line}" for line in "cde"),
    ], result
    missing, other = shop("logs", "--file", "horizon", "--json").json["hosts"]
    assert "has no horizon" in missing["problem"] and other["lines"] == ["other"]


def test_only_the_end_of_a_huge_log_is_read_and_no_secret_slips_between_pieces(shop, folders):
    lines = [f"{n} {SECRET} é" for n in range(50_000)]
    with (folders[0] / "laravel.log").open("w") as log:
        log.seek(1 << 36)  # sparse, and far too much to read
        log.write("\n" + "\n".join(lines) + "\n")
    write(folders[1] / "laravel.log", f"{SECRET} " * 200_000)

    many, long = api.logs(shop.playbook, lines=49_999).hosts

    assert list(many.lines) == [line.replace(SECRET, "***") for line in lines[1:]]
    assert set("".join(long.lines)) - {" "} == {"*"}

    events = []
    with closing(api.follow_logs(shop.playbook, hosts=["host2"], on_event=events.append)) as news:
        add(folders[1] / "laravel.log", "\nlast\n")
        assert any("last" in it.hosts[0].lines for it in news)
    assert "very long" in events[0].text


def test_a_log_that_is_missing_or_forbidden_is_explained(shop, folders):
    write(folders[0] / "worker.log", "")
    write(folders[1] / "laravel.log", "private\n")
    (folders[1] / "laravel.log").chmod(0)

    with pytest.raises(api.Refused) as missing:
        api.logs(shop.playbook)
    with pytest.raises(api.Refused, match=r"host2 cannot be read.*Permission denied"):
        api.logs(shop.playbook, roles=["worker"])
    assert "worker.log" in missing.value.fix


def test_following_goes_through_midnight_a_truncation_and_a_lost_link(shop, fleet, folders):
    today, tomorrow = (folders[0] / f"laravel-2027-01-0{day}.log" for day in (1, 2))
    write(today, f"skipped\nfirst\nhalf {SECRET[:8]}")
    following = shop.start("logs", "--follow", "--lines", "2")
    following.wait_for_output("first")
    following.wait_for_output("host2 has no laravel.log")

    for file, text in ((today, f"{SECRET[8:]} whole"), (tomorrow, "the next day")):
        add(file, f"{text}\n")
        following.wait_for_output(text[-5:])
    tomorrow.write_text("emptied\n")
    following.wait_for_output("emptied")
    fleet.link("host1").cut()
    following.wait_for_output("tried again")
    add(tomorrow, "meanwhile\n")
    add(folders[1] / "laravel.log", "new\n")
    following.wait_for_output("host2 | new")
    fleet.link("host1").restore()
    following.wait_for_output("meanwhile")
    following.signal(signal.SIGINT)

    result = following.wait()
    assert result.exit_code == 0, result
    assert [it.removeprefix("host1 | ") for it in result.stdout.splitlines()] == [
        *("first", "half *** whole", "the next day", "emptied", "host2 | new", "meanwhile")
    ]
