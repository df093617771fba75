"""Laravel 8 runs on PHP 7.4, so its repairs do without what came later. The lab gives it 8.2."""

import pytest

from tests.conformance import mender
from tests.conformance.apps import DATABASE
from tests.conformance.test_fix import case, php_file
from tests.lab.root import ensure_root, php_shim
from tests.lab.versions import SUITE_OF, classic_app

TAKING = "public {0} $to; public function __construct({0} $to) {{ $this->to = $to; }}"


def sending(members):
    head = r"class % implements \Illuminate\Contracts\Queue\ShouldQueue"
    handle = "public function handle() { emit(json_encode($this->to)); }"
    trait = r"use \Illuminate\Queue\SerializesModels;"
    app = classic_app() | {".env": f"DB_DATABASE={DATABASE}"}
    return app | php_file("Jobs/Send", head, trait, members, handle)


@pytest.mark.parametrize(
    "now", [TAKING.format("int"), ""], ids=["another type", "gone but still read"]
)
def test_a_property_takes_any_value_without_the_type_mixed(now, shared_valkey):
    one = case(sending(TAKING.format("?int")), sending(now), r"dispatch(new Jobs\Send(null));")

    result = mender.mend(one, php_shim(ensure_root(SUITE_OF[8])), shared_valkey)

    assert result.status == mender.REPAIRED, result.detail
    assert "+    public $to;" in result.detail
