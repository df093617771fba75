"""`audit --since` in a plain clone, on real Laravel and with the real Composer."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from deploykit import api
from tests.lab.apps import booting_with
from tests.lab.deployer import DEPLOYKIT
from tests.lab.projects import run_in

LAB_APP = Path(__file__).parents[1] / "lab/app"
INVOKE = Path(sys.executable).with_name("invoke")
BILL = "App\\Jobs\\SendBill"


def job(name="SendBill", takes="public int $id", more="", namespace="App\\Jobs"):
    return f"""<?php
namespace {namespace};

class {name} implements \\Illuminate\\Contracts\\Queue\\ShouldQueue
{{
    use \\Illuminate\\Foundation\\Queue\\Queueable; {more}
    public function __construct({takes}) {{}}
    public function handle() {{ echo $this->id, {"$this->tax" if "$tax" in takes else "1"}; }}
}}
"""


class Clone:
    """The app is in a subfolder, and both have a space in their names."""

    def __init__(self, top):
        self.top, self.app = top, top / "the shop"
        shutil.copytree(LAB_APP, self.app)
        self.git("init", "-qb", "main")
        ignored = "/vendor\n/storage\n.env\n/bootstrap/cache/*.php\n"
        self.commit({".gitignore": ignored, "app/Jobs/SendBill.php": job()})

    def git(self, *words):
        who = ("-c", "user.name=Lab", "-c", "user.email=lab@example.com")
        return subprocess.check_output(["git", *who, *words], cwd=self.top, text=True).strip()

    def write(self, files):
        for path, text in files.items():
            (self.app / path).parent.mkdir(parents=True, exist_ok=True)
            (self.app / path).unlink() if text is None else (self.app / path).write_text(text)

    def commit(self, files):
        self.write(files)
        self.git("add", "-A")
        self.git("commit", "-qm", "A change")

    def composer(self, *words):
        argv = ["php", "/usr/bin/composer", "--quiet", *words]
        env = os.environ | {"COMPOSER_ALLOW_SUPERUSER": "1", "COMPOSER_DISABLE_NETWORK": "1"}
        subprocess.run(argv, cwd=self.app, env=env, check=True)

    def audit(self, *flags, env=None):
        argv = ("env", "-C", self.app, DEPLOYKIT, "audit", *flags)
        return run_in(self.top, *argv, env={"GITHUB_ACTIONS": "", **(env or {})})

    def contents(self):
        found = self.top.rglob("*")
        return {it: it.is_file() and (it.read_bytes(), it.stat().st_mtime_ns) for it in found}


@pytest.fixture
def clone(php, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{php.parent}:{os.environ['PATH']}")
    return Clone(tmp_path / "a clone")


def manifest(repositories=(), require=None, **autoload):
    about = json.loads((LAB_APP / "composer.json").read_text())
    for kind, more in autoload.items():
        about["autoload"][kind] = about["autoload"].get(kind, []) + more
    about["repositories"] += repositories
    return {"composer.json": json.dumps(about | ({"require": require} if require else {}))}


def blocking(report):
    return {(it.rule, it.class_name) for it in report.findings if it.blocks()}


def test_an_uncommitted_change_is_blocked_in_every_report(clone, tmp_path):
    clone.write({"app/Jobs/SendBill.php": job(takes="public int $id, public int $tax")})
    files = ("--junit", tmp_path / "junit.xml", "--summary", tmp_path / "summary.md")

    blocked = clone.audit("--since", "main", "--json", *files, env={"GITHUB_ACTIONS": "true"})

    assert (blocked.exit_code, blocked.json["verdict"]) == (3, "blocked"), blocked
    assert (blocked.json["commit"], blocked.json["classes"]) == (clone.git("rev-parse", "main"), 2)
    assert [(it["class"], it["property"]) for it in blocked.json["findings"]] == [(BILL, "tax")]
    assert "file=the shop/app/Jobs/SendBill.php,line=" in blocked.stderr
    assert "<failure" in (tmp_path / "junit.xml").read_text()
    assert f"--allow '{BILL}'" in (tmp_path / "summary.md").read_text()

    clone.write({"tasks.py": "from deploykit.cli.tasks import *"})
    words = ("audit", "--since", "main", "--allow", BILL)
    allowed = run_in(clone.top, "env", "-C", clone.app, INVOKE, *words)
    assert allowed.exit_code == 0, allowed
    assert "Not blocked: compared 2 kinds of job that main can queue" in allowed.stdout


def test_no_service_is_contacted_and_the_checkout_stays_as_it_was(clone):
    with socket.create_server(("127.0.0.1", 0)) as service:
        port = service.getsockname()[1]
        settings = {"DB_CONNECTION": "mysql", "DB_PORT": port, "REDIS_PORT": port}
        settings |= {"CACHE_STORE": "redis", "QUEUE_CONNECTION": "redis", "DB_HOST": "127.0.0.1"}
        dotenv = "".join(f"{name}={value}\n" for name, value in settings.items())
        provider = booting_with(f"""
            env('REAL') && fsockopen('127.0.0.1', {port});
            DB::table('settings')->pluck('name'); Schema::hasTable('settings'); encrypt(1);
            Illuminate\\Support\\Facades\\Redis::get('a'); Cache::remember('a', 9, fn () => 1);
            Http::get('http://127.0.0.1:{port}'); Log::error('booted'); dispatch(fn () => 1);
            DB::table('settings')->first()->name;""")
        clone.commit(provider | {".env.example": dotenv})
        cached = f"<?php fsockopen('127.0.0.1', {port});"
        clone.write({".env": f"{dotenv}REAL=1", "bootstrap/cache/config.php": cached})
        before = clone.contents()

        result = clone.audit("--since", "HEAD", "--json", env={"REAL": "1"})

        service.setblocking(False)
        with pytest.raises(BlockingIOError):
            service.accept()
    assert (result.exit_code, result.json["classes"]) == (0, 2), result
    [gap] = result.json["not_checked"]
    assert "LabProvider" in gap and 'property "name" on null' in gap
    assert clone.contents() == before


def test_each_tree_has_its_own_autoloader_whatever_composer_last_wrote(clone):
    legacy = {"legacy/jobs.php": job("Export", namespace="Legacy"), "old.php": "<?php"}
    clone.commit(manifest(classmap=["legacy"], files=["old.php"]) | legacy)
    clone.write(manifest(files=["new.php"]) | {"old.php": None, "new.php": "<?php"})
    clone.write({"app/Jobs/SendBill.php": None, "app/Jobs/Bill.php": job("Bill")})
    clone.composer("dump-autoload", "--classmap-authoritative")

    report = api.audit_since("HEAD", candidate=clone.app)

    assert blocking(report) == {("missing-class", BILL), ("missing-class", "Legacy\\Export")}

    clone.write({"p.toml": f"env.A = '${{UNSET}}'\n[renames]\n'{BILL}' = 'App\\Jobs\\Bill'"})
    renamed = api.audit_since("HEAD", candidate=clone.app, playbook=clone.app / "p.toml")
    assert blocking(renamed) == {("missing-class", "Legacy\\Export")}


def test_a_job_that_needs_a_removed_package_does_not_pass_unseen(clone, tmp_path):
    about = {"name": "acme/tools", "version": "1.0", "autoload": {"psr-4": {"Acme\\": ""}}}
    source = {"type": "path", "url": "../tools", "options": {"symlink": False}}
    clone.write(manifest([source], {"acme/tools": "*"}))
    clone.write({"../tools/composer.json": json.dumps(about)})
    clone.write({"../tools/Tool.php": "<?php namespace Acme; trait Tool {}"})
    clone.composer("install")
    clone.commit({"app/Jobs/SendBill.php": job(more="use \\Acme\\Tool;")})
    old_vendor = shutil.copytree(clone.app / "vendor", tmp_path / "vendor")
    clone.write(manifest() | {"app/Jobs/SendBill.php": job()})
    clone.composer("update")

    unsure = api.audit_since("HEAD", candidate=clone.app)
    sure = api.audit_since("HEAD", candidate=clone.app, old_vendor=old_vendor)

    assert blocking(unsure) == {("unloadable-class", BILL)}
    assert "acme/tools" in unsure.not_checked[0]
    assert (sure.findings, sure.not_checked, sure.classes) == ((), (), 2)


def test_a_branch_that_moved_on_counts_from_the_fork_and_a_commit_as_it_is(clone):
    clone.git("branch", "feature")
    clone.commit({"app/Jobs/Later.php": job("Later")})
    clone.git("checkout", "-q", "feature")

    by_branch = clone.audit("--since", "main")
    by_commit = api.audit_since(clone.git("rev-parse", "main"), candidate=clone.app)

    assert by_branch.exit_code == 0 and "main has moved on" in by_branch.stderr, by_branch
    assert by_branch.stdout.strip().startswith("Safe: compared 2 kinds of job")
    assert blocking(by_commit) == {("missing-class", "App\\Jobs\\Later")}


def test_mail_that_is_only_sent_at_once_is_let_through(clone):
    def mails(takes):
        source = """<?php namespace App\\Mail; class %s extends \\Illuminate\\Mail\\Mailable {
            public function __construct(%s) {}
            public function build() { return $this->html($this->%s); } }"""
        names = ("Sent", "Notified", "Queued")
        return {
            f"app/Mail/{it}.php": source % (it, f"public string ${takes}", takes) for it in names
        }

    senders = """<?php namespace App\\Mail; class Senders {
        function toMail($user): Notified { return (new Notified('a'))->to($user); }
        function both() { \\Mail::send(new Sent('a')); \\Mail::send(new Queued('a')); }
        function later() { $mail = new Queued('a'); \\Mail::queue($mail); } }"""
    clone.commit(mails("text") | {"app/Mail/Senders.php": senders})
    clone.write(mails("body"))

    report = api.audit_since("HEAD", candidate=clone.app)

    assert {name for _, name in blocking(report)} == {"App\\Mail\\Queued"}


def test_what_is_lacking_is_named(clone, tmp_path, monkeypatch):
    def refusal(ref="HEAD", app=clone.app):
        with pytest.raises(api.Refused) as raised:
            api.audit_since(ref, candidate=app)
        return f"{raised.value.cause} {raised.value.fix}"

    clone.commit({"a": ""})
    clone.git("clone", "-q", "--depth=1", clone.top.as_uri(), str(tmp_path / "shallow"))
    shallow = tmp_path / "shallow/the shop"
    assert "composer install" in refusal(app=shallow)
    shutil.copytree(clone.app / "vendor", shallow / "vendor")
    assert "fetch-depth: 0" in refusal("HEAD^", shallow)
    assert "no branch, tag or commit `--all`" in refusal("--all")
    assert "no repository" in refusal(app=shutil.copytree(clone.app, tmp_path / "loose"))
    clone.write({"config/broken.php": "<?php nothing();"})
    assert "does not boot in the working tree" in refusal()
    clone.write({"composer.json": "<<<<<<<"})
    assert "composer.json of the working tree" in refusal()
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "no `php`" in refusal()
