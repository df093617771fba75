"""`fix` from a playbook: the hosts' jobs, and the checkout here."""

from tests.lab.apps import job
from tests.lab.watch import live_state


def test_an_uncommitted_rename_is_repaired_for_the_jobs_on_the_hosts(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, files=job("SendBill") | job("Tidy", "usleep(1);"))
    checkout = fleet.repo
    for old, new in (("SendBill", "SendInvoice"), ("Tidy", "CleanUp")):
        file = checkout / f"app/Jobs/{old}.php"
        file.with_stem(new).write_text(file.read_text().replace(old, new))
        file.unlink()
    vite = checkout / "vite.config.js"  # as in Laravel's skeleton, with no assets built
    vite.write_text("import laravel from 'laravel-vite-plugin';")
    fleet.push(3, job="SendBill", queue="nobody")
    before = live_state(fleet)

    flags = ("--candidate", checkout, "--write", "--possible")
    result = fleet.start("fix", *flags, build=None).wait()

    assert result.exit_code == 0, result
    assert result.json["files"] == ["app/Jobs/SendBill.php", "app/Jobs/Tidy.php"]
    assert result.json["repaired"] == 3
    assert live_state(fleet) == before
    vite.unlink()
    fleet.commit()
    assert fleet.deploy().exit_code == 0
    drain = ("queue:work", "--queue=nobody", "--stop-when-empty")
    fleet.artisan(fleet.hosts[0], *drain)
    fleet.assert_jobs_unharmed()
