"""A migration that would empty the queues' Redis database is refused, and no other."""

REDIS = "Illuminate\\Support\\Facades\\Redis"


def test_only_a_flush_that_reaches_the_queues_is_refused(make_fleet):
    fleet = make_fleet(hosts=1, workers=0)
    fleet.push(3)

    def refusal(php, **keys):
        fleet.commit(fleet.migration(2, then=php))
        result = fleet.deploy(**keys)
        assert (result.exit_code, len(fleet.runs("migrations"))) == (2, 1), result
        return result.json["error"]["cause"]

    harmless = f"Cache::flush(); {REDIS}::connection('cache')->flushdb();"
    fleet.commit(fleet.migration(1, then=harmless))
    assert fleet.deploy().exit_code == 0
    assert "FLUSHALL" in refusal(f"{REDIS}::connection('cache')->flushall();")

    with (fleet.shop("host1") / "shared/.env").open("a") as env:
        env.write("\nREDIS_CACHE_DB=0\n")
    assert "step_2 would run `cache:clear`" in refusal("Artisan::call('cache:clear');")
    own = {"run": ["php artisan migrate --force"]}
    assert "deletes every waiting job" in refusal("Cache::flush();", migrate=own)
    assert fleet.pending() == 3
