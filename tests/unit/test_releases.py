"""The pure parts of building and pruning."""

import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deploykit.errors import Refused
from deploykit.releases.failures import explain
from deploykit.releases.git import Repository, fetch_ref, next_name
from deploykit.releases.paths import SitePaths
from deploykit.releases.permissions import WebUsers, find_web_users
from deploykit.releases.processes import Process
from deploykit.releases.pruning import Term, Usage, in_use, parse_usage, surplus
from deploykit.releases.recipe import asset_commands
from deploykit.releases.replies import MARK, said, script
from deploykit.releases.shared import shared_paths
from deploykit.releases.survey import Survey, SurveyedRelease, parse_survey
from deploykit.shell import Ran

quick = settings(derandomize=True, deadline=None, max_examples=60, database=None)
texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"))


def say(kind, *fields):
    body = "".join(f"{field}\0" for field in fields)
    return f"\n{MARK} {kind} {body.encode().hex()}\n"


@quick
@given(texts, texts)
def test_any_text_goes_through_a_script_unchanged(first, second):
    text = script('say pair "$a" "$b"', a=first, b=second).text
    output = subprocess.check_output(["sh", "-ec", text], text=True)
    assert list(said(output, "pair")) == [[first, second]]


@quick
@given(
    root=texts,
    flags=st.dictionaries(st.integers(1, 10**14), st.tuples(st.booleans(), st.booleans())),
    noise=texts,
)
def test_a_survey_lists_releases_by_number_whatever_else_is_printed(root, flags, noise):
    current = next(iter(flags), None)
    lines = [say("current", current)] if current else []
    for number, (unreleased, bad) in flags.items():
        lines.append(
            say("release", number, "abc\r", 5, "unreleased" * unreleased + " bad" * bad, "")
        )

    found = parse_survey(noise.join(["", *lines, say("root", root), ""]))

    expected = [
        SurveyedRelease(str(number), "abc", number == current or not unreleased, bad, 5)
        for number, (unreleased, bad) in sorted(flags.items())
    ]
    assert found == Survey(root, current and str(current), tuple(expected))


@quick
@given(texts)
def test_an_unfinished_report_is_never_taken_for_an_empty_host(noise):
    with pytest.raises(Refused, match="could not be listed"):
        parse_survey(noise + say("release", 1, "", 0, "", ""))
    assert parse_usage(noise + say("since", 1), [], None) is None


def test_a_new_name_is_above_every_hosts_numbers():
    assert next_name([say("taken", "9", "old", "²"), say("taken", "10", "")]) == "11"
    assert next_name([say("taken", "*", "", "")]) == "1"


@pytest.mark.parametrize("ref", ["", "-v", "--upload-pack=x", "+main", "a b", "a:b", "*", "main~1"])
def test_what_is_no_ref_never_reaches_git(ref):
    with pytest.raises(Refused, match="not the name of a branch"):
        fetch_ref(SitePaths("/srv/shop"), Repository("/srv/repo"), ref)


@pytest.mark.parametrize(
    ("url", "shown", "login"),
    [
        ("https://ci:p%40ss@git.test:8443/a.git", "https://git.test:8443/a.git", ["ci", "p@ss"]),
        ("https://ci:p@ss@git.test/a.git", "https://git.test/a.git", ["ci", "p@ss"]),
        ("https://token@git.test/a.git", "https://git.test/a.git", ["token", ""]),
        ("https://git.test/@acme/a.git", "https://git.test/@acme/a.git", []),
        ("ssh://git:pass@git.test/a.git", "ssh://git@git.test/a.git", []),
        ("git@git.test:a.git", "git@git.test:a.git", []),
        ("file:///srv/a@b", "file:///srv/a@b", []),
    ],
)
def test_credentials_are_taken_out_of_the_url(url, shown, login):
    repository = Repository(url)
    assert (repository.url, list(repository.env.values())) == (shown, login)


def test_a_password_with_a_bare_slash_is_refused_without_being_shown():
    with pytest.raises(Refused, match="password") as refusal:
        Repository("https://ci:top/secret@git.test/a.git")
    assert "secret" not in str(vars(refusal.value))


def test_only_outermost_paths_are_shared():
    assert shared_paths(["./a/b", "a", "storage/x", "v1.0/", "k.pem"]) == {
        ".env": "file", "storage": "folder", "a": "folder", "v1.0": "folder", "k.pem": "file",
    }  # fmt: skip


@pytest.mark.parametrize("path", ["", ".", "/etc", "a/../..", "vendor", "bootstrap/cache/"])
def test_paths_that_cannot_be_shared_are_refused(path):
    with pytest.raises(Refused):
        shared_paths([path])


@pytest.mark.parametrize(
    ("files", "manager", "install"),
    [
        ([], None, "npm install --include=dev"),
        (["package-lock.json"], None, "npm ci --include=dev"),
        (["pnpm-lock.yaml"], None, "pnpm install --frozen-lockfile --prod=false"),
        (["yarn.lock"], None, "yarn install --frozen-lockfile --production=false"),
        (["yarn.lock", ".yarnrc.yml"], None, "yarn install --immutable"),
        (["yarn.lock"], "yarn@4.5.0", "yarn install --immutable"),
        (["bun.lock"], None, "bun install --frozen-lockfile"),
        (["bun.lockb", "yarn.lock"], None, "bun install --frozen-lockfile"),
        (["yarn.lock", "package-lock.json"], "npm@10.0.0", "npm ci"),
    ],
)
def test_assets_are_built_by_the_apps_own_package_manager(files, manager, install):
    package = "\ufeff" + json.dumps({"scripts": {"build": "vite build"}, "packageManager": manager})
    first, second = asset_commands(package, files)
    assert first.startswith(install)
    assert second == f"{install.split()[0]} run build"


@pytest.mark.parametrize("package", ["{}", "[]", '{"scripts": null}', '{"scripts": {"dev": "x"}}'])
def test_no_build_script_means_no_asset_build(package):
    assert asset_commands(package, ["package-lock.json"]) == []


def test_a_broken_package_json_is_named():
    with pytest.raises(Refused, match=r"package\.json is not valid JSON"):
        asset_commands("{,}", [])


def test_a_failure_shows_its_last_lines_but_none_of_our_own():
    output = "".join(f"line {n}\n" for n in range(99)) + say("files", "a") + "ENOSPC\n"
    error = explain(Ran(1, output), host="web1", doing="It", fix="Retry.", state="As before.")
    assert error.cause == "It failed on web1 with exit status 1: the disk is full."
    assert error.output.endswith("line 98\nENOSPC")
    assert "line 50" not in error.output


def process(title, user="www-data", started=0, readable=False, through_current=False, ours=None):
    return Process(user, started, title, readable, through_current, ours)


@pytest.mark.parametrize(
    ("running", "expected"),
    [
        ({"root": "php-fpm: master process"}, WebUsers(())),
        ({"web": "php-fpm: pool www", "nginx": "nginx: worker process"}, WebUsers(("web",))),
        ({"apache": "/usr/sbin/httpd -DFOREGROUND"}, WebUsers(("apache",))),
        ({"me": "php-fpm: pool shop", "blog": "php-fpm: pool blog"}, WebUsers(("me",))),
        ({"a": "php-fpm: pool a", "b": "php-fpm: pool b"}, WebUsers((), undecided=("a", "b"))),
        ({"other": "php /srv/blog/artisan queue:work", "ed": "vi php-fpm.conf"}, WebUsers(())),
    ],
)
def test_only_this_sites_users_are_given_access(running, expected):
    processes = [process(title, user) for user, title in running.items()]
    assert find_web_users(processes, "me") == expected


def host(current, count=5, unreleased=(), bad=()):
    releases = [
        SurveyedRelease(str(n), None, n not in unreleased, n in bad, built=100 * n - 10)
        for n in range(1, count + 1)
    ]
    return Survey("/srv/shop", str(current), tuple(releases))


def test_failed_builds_and_bad_releases_do_not_push_out_a_good_one():
    assert surplus(host(5, unreleased=[4], bad=[3]), keep=2) == ["1", "3", "4"]
    assert surplus(host(1), keep=2) == ["2", "3", "4"]


TERMS = [Term("3", 300, 400), Term("4", 400, 500), Term("5", 500, float("inf"))]


@pytest.mark.parametrize(
    ("running", "expected"),
    [
        (process("php artisan import", started=350), {"3"}),
        (process("php artisan import", started=399), {"3", "4"}),
        (process("php artisan import", started=550), {"5"}),
        (process("php artisan import", started=250), {"1", "2"}),
        (process("php artisan queue:work", started=350), {"3", "4"}),
        (process("php artisan import", started=350, readable=True), set()),
        (process("php /srv/blog/artisan import", started=350, ours=False), set()),
        (process("node current/ssr.js", started=350, readable=True, through_current=True), {"3"}),
        (process("php-fpm: pool www", started=150), {"4", "5"}),
    ],
)
def test_a_process_that_cannot_be_inspected_keeps_what_it_may_use(running, expected):
    assert in_use(host(5), Usage(frozenset(), [running], True, TERMS)) == expected


def test_a_release_is_told_from_one_whose_name_starts_the_same():
    assert in_use(host(12, count=12), Usage(frozenset({"11", "2 && ls"}), [], True, [])) == {
        "2", "11",
    }  # fmt: skip
