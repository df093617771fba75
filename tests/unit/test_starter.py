"""What `init` makes of a host's answers, and what it does to the files that are there."""

import configparser
import json
import os
import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from deploykit.init import drafts
from deploykit.init.apps import App, likely
from deploykit.init.origins import Refs, choose_ref, parse_refs, without_credentials
from deploykit.init.servers import Seen, may_sudo, server
from deploykit.init.services import lacking
from deploykit.loader import load_playbook
from deploykit.releases.replies import MARK
from deploykit.releases.survey import Survey
from tests.lab.deployer import DEPLOYKIT
from tests.lab.projects import Terminal, run_in
from tests.lab.support import write

quick = settings(derandomize=True, deadline=None, database=None, max_examples=200)
FORGE_SUDO = """User forge may run the following commands on web1:
    (ALL : ALL) ALL
    (root) NOPASSWD: /usr/sbin/service php8.3-fpm reload
    (root) NOPASSWD: /usr/bin/supervisorctl *, /usr/sbin/service nginx *
"""


def seen_from(answers, in_place=False):
    lines = (
        f"{MARK} {kind} " + "".join(f"{it}\0" for it in rest).encode().hex()
        for kind, *rest in answers
    )
    return Seen("\n".join(lines), Survey("/srv/shop", "1", (), in_place=in_place))


def found(*answers, in_place=False):
    return server("web1", "/srv/shop", seen_from(answers, in_place))


@pytest.mark.parametrize(
    ("answers", "php"),
    [
        ([("default-php", "/usr/bin/php"), ("php", "/usr/bin/php8.4")], "php"),
        (
            [
                ("default-php", "/usr/bin/php"),
                ("command", "running", "/usr/bin/php artisan queue:work "),
            ],
            "php",
        ),
        (
            [
                ("default-php", "/usr/bin/php"),
                ("command", "configured", "php8.2 -d a=b /a/artisan horizon"),
            ],
            "php8.2",
        ),
        (
            [("default-php", "/usr/bin/php"), ("served", "1", "8.3"), ("php", "/usr/bin/php8.3")],
            "/usr/bin/php8.3",
        ),
        (
            [
                ("default-php", ""),
                ("php", "/usr/bin/php8.10"),
                ("php", "/usr/bin/php8.4"),
                ("php", "/usr/bin/php9-cgi"),
            ],
            "/usr/bin/php8.10",
        ),
        ([("default-php", "")], None),
    ],
)
def test_php_is_the_one_that_the_app_runs_on(answers, php):
    assert found(*answers).php == php


def test_a_shell_around_a_worker_is_not_counted_and_horizon_is_told_from_its_commands():
    running = [
        "sh -c php artisan queue:work ",
        "php artisan queue:work ",
        "php artisan horizon:snapshot ",
    ]
    seen = found(*(("command", "running", it) for it in running))
    assert (seen.workers, seen.horizon) == (1, False)
    assert found(("command", "configured", "php /srv/shop/current/artisan horizon")).horizon


def test_the_sites_own_fpm_is_reloaded_only_where_it_would_keep_old_code():
    answers = [
        ("user", "forge"),
        ("served", "1", "8.3"),
        *(
            ("fpm", f"/etc/php/{it}/fpm/php-fpm.conf", "root", "/run/x.pid")
            for it in ("8.4", "8.3")
        ),
        ("services", "/usr/sbin/service", "/usr/bin/systemctl"),
    ]
    allowed = [*answers, ("sudo", FORGE_SUDO)]
    assert found(*allowed, in_place=True).reload == "sudo -n /usr/sbin/service php8.3-fpm reload"
    assert found(*allowed).reload is None
    assert found(*answers, in_place=True).reload is None


@pytest.mark.parametrize(
    ("rules", "allowed"),
    [
        ("(ALL) NOPASSWD: ALL", True),
        ("(ALL : ALL) ALL", False),
        ("(root) NOPASSWD: /bin/systemctl", True),
        ("(root) SETENV: NOPASSWD: /bin/ls, /usr/bin/systemctl reload php*", True),
        ("(root) NOPASSWD: /bin/ls, PASSWD: /usr/bin/systemctl", False),
        ("(root) NOPASSWD: ALL, !/usr/bin/systemctl", False),
        ("(root) NOPASSWD: /usr/bin/systemctl restart php-fpm", False),
        ("(www-data) NOPASSWD: ALL", False),
        ("(root) NOPASSWD: ALL\n    (ALL) ALL", False),
    ],
)
def test_sudo_counts_only_without_a_password(rules, allowed):
    assert (
        may_sudo(f"User a may run:\n    {rules}\n", "/usr/bin/systemctl reload php-fpm") == allowed
    )


def test_an_app_is_taken_unasked_only_if_no_other_could_be_meant():
    def paths(*apps):
        return [app.path for app in likely(apps, "git@example.com:acme/shop.git", "abc".__eq__)]

    shop, old = App("/shop", True, commit="abc"), App("/old", False, commit="abc")
    blog, unknown = App("/blog", True, url="https://example.com/acme/blog"), App("/x", True)
    assert paths(shop, old, blog) == ["/shop"]
    assert paths(shop, App("/staging", True, url="https://example.com/acme/Shop/")) == [
        "/shop",
        "/staging",
    ]
    assert paths(App("/new", False), unknown) == ["/new", "/x"]


def test_only_a_name_that_the_repository_could_list_is_found_missing():
    refs = parse_refs("a1\trefs/heads/main\nb2\trefs/tags/v1\nc3\trefs/tags/v1^{}\n")
    asked = ("main", "v1", "HEAD", "4402a57", "refs/pull/7/head", "mian", "v2")
    assert [*filter(refs.lacks, asked)] == ["mian", "v2"]


def test_the_branch_is_the_hosts_or_the_default_and_not_the_one_being_worked_on():
    refs = Refs("main", ("main", "live", "feature"))
    assert [choose_ref(it, refs, "feature") for it in ("live", "v1.0", "")] == [
        "live",
        "main",
        "main",
    ]
    assert choose_ref("a" * 40, None, "") == "HEAD"


@quick
@given(
    st.sampled_from(
        ["https://{}@h/r", "HTTP://u:{}@h:8/r", "ssh://git:{}@h/r", "https://h/r?t={}"]
    ),
    st.text("a1:@/%#?.", max_size=6),
)
def test_no_credential_survives_in_a_url(form, noise):
    assert "SECRET" not in without_credentials(form.format(f"SECRET{noise}SECRET"))


@quick
@given(st.text(st.characters(codec="utf-8", exclude_characters="\x7f")))
def test_any_text_from_a_host_stays_one_value(text):
    values = {"path": text, "shared": [text], "ssh_config": text}
    filled = tomllib.loads(drafts.fill(drafts.template("one-server.toml"), values))
    assert filled == values | {"queue": {}, "hooks": {}}


@pytest.mark.parametrize(("forge", "horizon"), [(False, False), (True, False), (False, True)])
def test_hosts_that_differ_keep_their_own_settings_and_no_example_value_is_left(
    tmp_path, forge, horizon
):
    web = replace(found(), php="php8.4", reload="reload it", horizon=horizon)
    jobs = replace(web, host="jobs1", path="/opt/shop", php="php", reload=None)
    text = drafts.playbook([web, jobs], {"repository": "r"}, forge=forge, timeout=60)
    (tmp_path / "p.toml").write_text(text)
    assert set(tomllib.loads(text)) == {
        "repository",
        "hosts",
        "path",
        "php",
        "reload",
        "queue",
        "hooks",
    }
    playbook = load_playbook(tmp_path / "p.toml")
    assert [(it.path, it.php, it.roles) for it in playbook.hosts] == [
        ("/srv/shop", "php8.4", ("web",)),
        ("/opt/shop", "php", ()),
    ]
    assert [(it.run, it.roles) for it in playbook.reload] == [("reload it", ("web",))]
    assert ("horizon:terminate" in text) == horizon


@pytest.fixture
def project(tmp_path):
    (tmp_path / "app/playbooks").mkdir(parents=True)
    playbook = 'repository = "r"\nref = "live"\nhosts = ["local"]\npath = "/srv/app"\n'
    (tmp_path / "app/playbooks/production.toml").write_text(playbook)
    return tmp_path / "app"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_job_is_added_and_no_file_that_is_there_is_touched(project):
    for name in ("tasks.py", ".gitlab-ci.yml"):
        (project / name).write_text("# mine\n")
    before = contents(project)

    added = run_in(project, DEPLOYKIT, "init", "--ci", "gitlab", "--force", "--json")

    assert added.json["written"] == [
        ".gitlab/deploy-production.yml",
        ".gitlab/run-tests.yml",
        ".gitlab/check-queued-jobs.yml",
    ], added
    assert before.items() < contents(project).items()
    assert sum("tasks.py" in it or "include:" in it for it in added.json["warnings"]) == 2
    job = yaml.safe_load((project / added.json["written"][0]).read_text())["deploy-production"]
    assert job["rules"][0]["if"].startswith('$CI_COMMIT_BRANCH == "live"')
    assert "audit --playbook production --since" in (project / added.json["written"][2]).read_text()


def add_jobs(project, service, name="production", *flags):
    added = run_in(project, DEPLOYKIT, "init", "--ci", service, "--name", name, "--json", *flags)
    assert added.exit_code == 0, added
    return " ".join(added.json["warnings"])


def deployed_on_push(project):
    github = {it.stem: yaml.safe_load(it.read_text()) for it in project.glob(".github/*/deploy-*")}
    gitlab = [yaml.safe_load(it.read_text()) for it in project.glob(".gitlab/deploy-*")]
    return sorted(
        [name for name, it in github.items() if "push" in it[True]]  # YAML 1.1 for `on`
        + [name for it in gitlab for name, job in it.items() if "when" not in job["rules"][0]]
    )


@pytest.mark.parametrize("service", ["github", "gitlab"])
def test_a_push_reaches_only_one_environment(project, service):
    playbook = (project / "playbooks/production.toml").read_text()
    add_jobs(project, service)
    (project / "playbooks/staging.toml").write_text(playbook)
    (project / "playbooks/demo.toml").write_text(playbook.replace('"live"', '"live-demo"'))

    warned = add_jobs(project, service, "staging")
    add_jobs(project, service, "demo")
    assert deployed_on_push(project) == ["deploy-demo", "deploy-production"]

    for command in re.findall(r"`deploykit (init .*?)`", warned):
        assert run_in(project, DEPLOYKIT, *command.split()).exit_code == 0
    assert deployed_on_push(project) == ["deploy-demo", "deploy-staging"]


def test_a_github_deploy_waits_for_the_projects_tests_or_else_for_ours(project):
    def awaited():
        jobs = yaml.safe_load((workflows / "deploy-production.yml").read_text())["jobs"]
        called = project / jobs[jobs["deploy"]["needs"]]["uses"]
        assert "workflow_call" in yaml.safe_load(called.read_text())[True]
        return called.name

    workflows = project / ".github/workflows"
    theirs = "on: [push]\njobs: {a: {steps: [{run: vendor/bin/pest}]}}\n"
    write(workflows / "ci.yaml", theirs)
    write(workflows / "deploy-production.yml", "on: push\n")
    warned = add_jobs(project, "github")
    assert "does not wait for the tests" in warned and "wait for ci.yaml instead" in warned

    add_jobs(project, "github", "production", "--force")
    assert awaited() == "run-tests.yml"

    write(workflows / "ci.yaml", theirs.replace("push", "push, workflow_call"))
    add_jobs(project, "github", "production", "--force")
    assert awaited() == "ci.yaml"


def test_gitlab_gets_no_second_job_for_the_tests(project):
    write(project / ".gitlab-ci.yml", "unit:\n  script: php artisan test\n")
    add_jobs(project, "gitlab")
    assert not (project / ".gitlab/run-tests.yml").exists()


def test_a_program_and_a_cron_line_keep_an_odd_path_whole_and_are_left_out_if_found():
    def services(*answers, horizon=False):
        seen = seen_from([("user", "deploy"), ("default-php", "/opt/bin/php"), *answers])
        host = server("web1", "/srv/100% shop", seen)
        manifest = '{"require": {"laravel/horizon": "^5"}}' if horizon else "{}"
        return {it.kind: it.text for it in lacking([(host, seen)], manifest)}

    program = configparser.ConfigParser()
    program.read_string(services(horizon=True)["supervisor"])
    command = shlex.split(program["program:100-shop-worker"]["command"])
    assert command == ["/opt/bin/php", "/srv/100% shop/current/artisan", "horizon"]
    assert r"'/srv/100\% shop/current/artisan' schedule:run" in services()["cron"]
    assert list(services(("command", "configured", "php artisan queue:work"))) == ["cron"]
    assert list(services(("command", "running", "php artisan schedule:work "))) == ["supervisor"]


@pytest.mark.parametrize("service", ["github", "gitlab"])
def test_with_no_server_only_the_check_is_written_and_it_gets_no_key(tmp_path, service):
    app = tmp_path / "the shop"
    app.mkdir()
    (tmp_path / ".git").mkdir()

    added = run_in(app, DEPLOYKIT, "init", "--ci", service, "--json")

    assert added.exit_code == 0, added
    check = (app / added.json["written"][0]).read_text()
    assert "'the shop'" in str(yaml.safe_load(check))
    assert "deploykit audit --since" in check and "SSH" not in check
    assert "top of the repository" in added.json["warnings"][0]
    assert not (app / "playbooks").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--host", "local"], "is there already"),
        (["--ci", "github", "--ref", "other"], "is there already"),
        (["--force"], "no terminal"),
        (["--force", "--host", "a b"], "not one host"),
        (["--name", "../x"], "not a plain name"),
        (["--path", "/srv/app/current"], "ends in /current"),
        (["--repository", "https://me:SECRET@example.com/r"], "holds a user or a token"),
        (["--ci", "jenkins"], "none of its choices"),
    ],
)
def test_a_wrong_wish_is_named_and_nothing_is_written(project, flags, cause):
    before = contents(project)
    refused = run_in(project, DEPLOYKIT, "init", "--json", *flags)
    assert cause in refused.json["error"]["cause"], refused
    assert "SECRET" not in repr(refused)
    assert contents(project) == before


@pytest.mark.parametrize(("keys", "exit_code"), [("\n", 2), ("\x03", 4), ("\x04", 1)])
def test_only_a_yes_replaces_a_playbook(project, keys, exit_code):
    before = contents(project)
    with Terminal(project, DEPLOYKIT, "init") as terminal:
        terminal.answer("Replace playbooks/production.toml?", keys)
        assert terminal.wait() == exit_code, terminal.shown.decode()
    assert contents(project) == before


BRANCHES = ["main", "production", "release/1.0+x", "it's#1", "${{x}}"]


@pytest.mark.parametrize("branch", BRANCHES)
def test_a_branch_stays_text_in_a_job(branch):
    github, gitlab = (yaml.safe_load(drafts.job(it, "no", branch)) for it in ("github", "gitlab"))
    assert github[True]["push"]["branches"] == [branch.replace("+", "\\+")]  # YAML 1.1 for `on`
    assert json.dumps(branch) in gitlab["deploy-no"]["rules"][0]["if"]
    assert github["jobs"]["deploy"]["environment"] == gitlab["deploy-no"]["environment"] == "no"


def test_a_playbook_named_main_keeps_its_name_in_a_job():
    job = yaml.safe_load(drafts.job("gitlab", "main", "live"))["deploy-main"]
    assert job["environment"] == "main"


@pytest.mark.needs_copy("DEPLOYKIT_ACTIONLINT")
def test_the_workflows_pass_actionlint():
    """The variable names the program."""
    pages = (Path(__file__).parents[2] / "docs").glob("*.md")
    shown = [it.split("```")[0] for page in pages for it in page.read_text().split("```yaml\n")[1:]]
    written = [drafts.job("github", "staging", branch) for branch in BRANCHES[:3]]
    written += [drafts.check("github", "staging", "the shop"), drafts.tests("github", "the shop")]
    written.append(drafts.job("github", "production", "main", on_push=False))
    for workflow in [*written, *(it for it in shown if "\njobs:" in it)]:
        argv = [os.environ["DEPLOYKIT_ACTIONLINT"], "-"]
        linted = subprocess.run(argv, input=workflow, capture_output=True, text=True)
        assert linted.returncode == 0, linted.stdout + linted.stderr


def test_the_signal_that_cancels_a_github_job_reaches_deploykit(tmp_path):
    """The runner starts a step as `bash -e FILE`, and signals that process alone."""
    job = yaml.safe_load(drafts.job("github", "production", "main"))["jobs"]["deploy"]
    (tmp_path / "step").write_text(job["steps"][-1]["run"])
    (tmp_path / "deploykit").write_text("#!/bin/sh\necho $$\n")
    (tmp_path / "deploykit").chmod(0o755)
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin"}

    with subprocess.Popen(
        ["bash", "-e", tmp_path / "step"], env=env, stdout=subprocess.PIPE
    ) as step:
        assert int(step.stdout.read()) == step.pid
