"""The secrets that the deploying machine knows: those of the playbook and of its own variables."""

import traceback
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deploykit.errors import Refused
from deploykit.events import Notice, Output, Progress, StepEnded
from deploykit.fleet.hosts import Fleet
from deploykit.masking import Mask, starred
from deploykit.playbook import Playbook

quickly = settings(derandomize=True, max_examples=100, deadline=None, database=None)


def mask_of(**keys):
    return Fleet(Playbook(file=None, hosts=(), **keys), print).mask


@pytest.mark.parametrize(
    "command",
    [
        "curl -H 'Authorization: Bearer {}' https://example.test/ping",
        'curl -H "X-Api-Key: {}" https://example.test/ping',
        'curl -d \'{{"token": "{}"}}\' https://example.test/ping',
        "curl -u robot:{} https://example.test/ping",
        "curl 'https://example.test/ping?a=1&private_token={}&b=2'",
        "curl https://example.test/ping?t={}",
        "curl https://hooks.example.test/services/T01/B02/{}",
        "curl https://robot:{}@example.test/",
        "SENTRY_AUTH_TOKEN={} sentry-cli releases new",
        "notify --api-key {} --all",
        "notify --password='{}'",
        "mysqldump -u shop -p{} shop",
        "redis-cli -h cache -a {} ping",
    ],
)
def test_a_secret_that_a_command_spells_out_is_masked_wherever_it_turns_up(command):
    secret = "Plantedplanted7Value"
    mask = mask_of(build=(command.format(secret),))

    assert mask(command.format(secret)) == command.format("***")
    assert mask(f"refused {secret}.") == "refused ***."


@pytest.mark.parametrize(
    "command",
    [
        "php artisan key:generate --force",
        "php artisan passport:keys && php artisan auth:clear-resets",
        "php artisan db:seed --class=Countries2024TableSeeder",
        "php artisan migrate --path=database/migrations/2024_01_01_000000_create_users.php",
        'curl -H "Authorization: Bearer $TOKEN" "https://example.test/deploys?env=production"',
        'curl "https://example.test/ping?token=${TOKEN}"',
        "ssh-add --key /home/deploy/.ssh/id_ed25519",
        "sudo -u www-data systemctl reload php8.4-fpm",
    ],
)
def test_an_ordinary_command_stays_readable(command):
    assert mask_of(build=(command,))(command) == command


@pytest.mark.parametrize("key", ["repository", "health_url"])
@pytest.mark.parametrize(
    "url",
    [
        "https://example.test/AcmeCorporation2/shop.git?private_token={}",
        "https://example.test/up?x={}&full=true",
        "https://{}@example.test/up",
        "https://{}:x-oauth-basic@example.test/up",
        "https://oauth2:{}@example.test/up",
    ],
)
def test_a_token_in_a_url_is_masked_encoded_or_not(key, url):
    secret = "glpat-Planted/Value+1"
    mask = mask_of(**{key: url.format(quote(secret, safe=""))})

    assert "Planted" not in mask(url.format(quote(secret, safe="")))
    assert mask(f"example.test refused {secret}") == "example.test refused ***"


def test_settings_and_paths_are_not_taken_for_secrets(monkeypatch):
    monkeypatch.setenv("CI_JOB_TOKEN", "from-the-job-1")
    monkeypatch.setenv("PWD", "/builds")
    env = {"APP_ENV": "production", "CACHE": "/var/www/cache", "DB_PASSWORD": "deploy"}
    mask = mask_of(env=env, repository="https://example.test/AcmeCorporation2/shop.git")
    harmless = "deploykit: production, /var/www/cache, /home/deploy/a, /builds, AcmeCorporation2"

    assert mask(harmless) == harmless
    assert mask("with 'deploy' and from-the-job-1") == "with '***' and ***"


def test_events_and_errors_are_masked_with_the_errors_behind_them():
    events, secret = [], "planted-1"
    fleet = Fleet(Playbook(file=None, hosts=(), env={"A": secret}), events.append)
    error = Refused(secret, fix=secret, state=secret, output=secret)
    error.__cause__ = ValueError(secret)

    for event in (
        Notice(secret),
        Progress(secret),
        Output("a", secret),
        StepEnded("a", secret, 0, 1),
    ):
        fleet.emit(event)
    fleet.mask.error(error)

    shown = repr([events, vars(error), traceback.format_exception(error)])
    assert secret not in shown and shown.count("***") == 10


def test_no_secret_is_lost_when_hosts_report_theirs_at_once():
    class Yielding(dict):
        def __or__(self, other):
            merged = Yielding(super().__or__(other))
            pool_of_one.submit(int).result()  # lets the other threads run
            return merged

    mask, secrets = Mask(), [f"secret-{number}-x" for number in range(200)]
    mask._patterns = Yielding()
    with ThreadPoolExecutor(1) as pool_of_one, ThreadPoolExecutor(8) as pool:
        list(pool.map(mask.add, ([it] for it in secrets)))

    assert {mask(it) for it in secrets} == {"***"}


@quickly
@given(st.text("ab\n", max_size=30), st.lists(st.tuples(st.integers(0, 30), st.integers(1, 9))))
def test_stars_replace_exactly_the_spans_and_keep_the_lines(text, places):
    spans = [(start, start + size) for start, size in places]
    covered = {at for span in spans for at in range(*span)}

    kept = "".join(it for at, it in enumerate(text) if at not in covered or it == "\n")
    assert starred(text, spans).replace("*", "") == kept
