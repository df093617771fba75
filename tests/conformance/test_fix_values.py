"""A property that became static or changed its type, where old and new jobs have to differ."""

import pytest

from tests.conformance import mender, worker
from tests.conformance.apps import queued
from tests.conformance.test_fix import php_file
from tests.conformance.test_fix_kinds import deploy_with_a_shim, findings, named, run

STATIC, RETYPED = "property-static-set-by-others", "property-renamed-and-retyped-coalesced"
SEND, ORIGINAL = "app/Billing/Send.php", "app/Orders/Original.php"


def edited(name, path, old, new):
    one = named(name)
    assert old in one.after[path]
    return one._replace(after=one.after | {path: one.after[path].replace(old, new)})


def test_old_jobs_keep_their_own_value_and_new_ones_follow_the_static(php, shared_valkey):
    """The second old job holds no value, as its own was the default."""
    one = named(STATIC)
    at_boot = {"config/billing.php": "<?php App\\Billing\\Send::speak('de'); return [];"}
    with queued(one._replace(after=one.after | at_boot), php, shared_valkey) as apps:
        without, deployed = deploy_with_a_shim(apps)
        run(apps, apps.after, "Send::dispatch();")
        assert findings(apps, deployed, without) == {("lost-value", 1)}
        client = shared_valkey.client(0)
        [queue] = client.keys("*queues:default")
        first = client.lpop(queue)
        assert findings(apps, deployed, apps.after) == set()

        client.lpush(queue, first)
        said = ["Sent in fr", "Sent in en", "Sent in de"]
        assert worker.work(apps, apps.after) == (said, None)
        run(apps, apps.after, "Send::dispatch();")
        assert findings(apps, deployed, apps.after) == {("unneeded-shim", 0)}


def test_a_widened_property_takes_old_values_and_converts_new_ones(php, shared_valkey):
    with queued(named(RETYPED), php, shared_valkey) as apps:
        _, deployed = deploy_with_a_shim(apps)
        assert mender.outcome_after_repair(apps).verdict == "fine"

        notify = "Notification::route('chat', 'billing')->notify(new App\\Orders\\Original(42));"
        run(apps, apps.after, notify)
        client = shared_valkey.client(0)
        assert rb"s:2:\"42\"" in client.lindex(*client.keys("*queues:default"), 0)
        assert findings(apps, deployed, apps.after) == {("unneeded-shim", 0)}


def with_another_class(name):
    one = named(name)
    return one._replace(after=one.after | php_file("Orders/Ledger", "class %"))


def with_a_helper(name):
    one = edited(name, SEND, "emit(", "Words::tidy(self::$locale); emit(")
    helper = php_file("Billing/Words", "class %", "static function tidy(\n&$text\n) {}")
    return one._replace(after=one.after | helper)


def test_a_static_may_still_be_passed_by_value(php, shared_valkey):
    one = edited(STATIC, SEND, "'Sent in '.self::$locale", "'Sent in '.trim(self::$locale)")
    assert mender.mend(one, php, shared_valkey).status == mender.REPAIRED


@pytest.mark.parametrize(
    ("one", "reason"),
    [
        (edited(STATIC, SEND, "emit(", "self::speak('de'); emit("), "would reach other jobs"),
        (edited(STATIC, SEND, "= $locale;", ".= $locale;"), "would reach other jobs"),
        *[
            (edited(STATIC, SEND, "emit(", f"{code}; emit("), "would reach other jobs")
            for code in (
                "false && end(self::$locale)",
                "false && \\Illuminate\\Support\\Arr::pull(self::$locale, 0)",
                "if (false) foreach (self::$locale as &$it) {}",
                "settype(self::$locale, 'string')",
                "$set = fn (&$it) => $it = 'de'; $set(self::$locale)",
            )
        ],
        (with_a_helper(STATIC), "would reach other jobs"),
        (edited(RETYPED, ORIGINAL, "'ran'", "'run'"), "Original.php has changed too"),
        (edited(RETYPED, ORIGINAL, "emit('ran')", "new self(null)"), "its own constructor"),
        (with_another_class(RETYPED), "Ledger.php has changed too"),
    ],
)
def test_nothing_is_offered_where_other_code_could_tell(one, reason, php, shared_valkey):
    result = mender.mend(one, php, shared_valkey)

    assert result.status == mender.LEFT
    assert reason in result.detail
