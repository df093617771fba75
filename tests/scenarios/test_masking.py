"""What a host says holds none of its secrets. Most of these talk to an agent with no fleet."""

import base64
import json
import shutil
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deploykit.agent import steps
from deploykit.agent.client import Agent
from deploykit.app.client import ProbeError
from deploykit.app.questions import about_code, about_release
from deploykit.fleet.hosts import Fleet, Host
from deploykit.local import LocalTransport
from deploykit.playbook import HostSpec, Playbook
from deploykit.releases.replies import said, script
from deploykit.shell import Script
from deploykit.workflows.guarding.tool import run_tool
from tests.lab.deployer import DEPLOYKIT
from tests.lab.support import APP, wait_for, write

SECRET = "Zq7Xw9Kv2Jm4Hp6Rt8Yb"
ODD = "Zq7/Xw9 Kv2+é&Jm4'Hp6"
quickly = settings(derandomize=True, max_examples=60, deadline=None, database=None)


class Machine:
    def __init__(self, folder, php):
        self.folder = folder
        options = {"php": str(php), "login": False, "lease": 180, "folders": [str(folder)]}
        self.agent = Agent.start(LocalTransport(), host="here", **options)

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(text.encode())

    def run(self, text, **env):
        """The lines as they arrived, which the output must agree with."""
        lines = []
        ran = self.agent.run(Script(text, str(self.folder), env), lines.append)
        assert ran.output.split() == "\n".join(lines).split()
        return "\n".join(lines)

    def prints(self, text):
        self.write("text", text)
        return self.run("cat text")


@pytest.fixture
def machine(tmp_path, php):
    machine = Machine(tmp_path / "shop_prod", php)
    machine.folder.mkdir()
    with machine.agent:
        yield machine


@pytest.fixture(scope="module")
def lasting(tmp_path_factory, php):
    machine = Machine(tmp_path_factory.mktemp("masking"), php)
    with machine.agent:
        yield machine


def test_a_value_is_found_however_it_is_written(machine):
    forms = [
        "\ufeffFIRST_PASSWORD={}",
        "DB_PASSWORD={}\r",
        "export  DB_PASSWORD = '{}' # the new one",
        'DB_PASSWORD="{}"',
        "# DB_PASSWORD={}",
        "ANYTHING={} # a comment",
        'PRIVATE="-----BEGIN-----\r\n{}\r\n-----END-----"',
        'PRIVATE="-----BEGIN-----\\n{}\\n-----END-----"',
        "APP_KEY=base64:{}",
        "APP_PREVIOUS_KEYS=base64:{},base64:AAAA",
        "DB_URL=mysql://shop:{}@db/shop",
        "REDIS_URL=redis://:{}@cache:6379",
        "REDIS_URL=tls://cache?database=1&password={}",
        "DB_DSN='pgsql:host=db;password={};port=1'",
        "SENTRY_LARAVEL_DSN=https://{}@errors.example.test/1",
        "LOG_SLACK_WEBHOOK_URL=https://example.test/services/T1/B2/{}",
        "PING_URL=https://example.test/ping/{}",
        """GOOGLE_CREDENTIALS='{{"id": "{}"}}'""",
        "BROKEN_PASSWORD={} and more",
        'UNCLOSED_PASSWORD="{}',
    ]
    secrets = [
        base64.b32encode(bytes([n * 11 + 3]) * 10).decode() + "x1" for n in range(len(forms))
    ]
    machine.write(".env", "\n".join(map(str.format, forms, secrets)))

    shown = machine.prints("\n".join(f"<{it}>" for it in secrets)).split("\n")

    assert [form for form, line in zip(forms, shown, strict=True) if line != "<***>"] == []


def test_a_value_is_masked_however_it_is_printed(machine):
    key = bytes(range(200, 232))
    machine.write(".env", f'A_PASSWORD="{ODD}"\nAPP_KEY=base64:{base64.b64encode(key).decode()}')
    machine.write(".env.production", "A=ab\nB=Cd\nC=3e\nD=F4\nB_PASSWORD=${A}${B}${C}${D}")
    escaped = json.dumps(ODD)[1:-1]
    forms = [ODD, quote(ODD, safe=""), quote_plus(ODD), escaped, escaped.replace("/", r"\/")]
    forms += [ODD.replace("'", r"\'"), ODD[3:18], key.hex(), "abCd3eF4", "ab\x1b[0mCd3eF4"]

    assert machine.prints("\n".join(f"<{it}>" for it in forms)).split() == ["<***>"] * len(forms)
    basic = base64.b64encode(f"shop:{ODD}".encode()).decode()
    assert basic[8:-4] not in machine.prints(basic)


def test_settings_and_paths_stay_readable(machine):
    values = {
        "APP_ENV": "production",
        "APP_NAME": "Acme Shop 2000",
        "APP_URL": "https://shop.example.test/backoffice",
        "DB_HOST": "db-1.internal.example.test",
        "DB_DATABASE": "/var/www/shop/shared/database.sqlite",
        "QUEUE_CONNECTION": "redis-long-running",
        "PASSPORT_KEY_PATH": "storage/oauth-private.key",
        "AUTH_PASSWORD_BROKER": "customers",
        "REDIS_PASSWORD": "null",
        "TENANCY": "database",
        "UPSTREAM": "10.20.30.40:8080",
        "SUPPORT": "help@example.test",
        "EXPORTS": "/data2/exports/daily",
        "MAX_UPLOAD": "10485760",
    }
    text = "".join(f'{name}="{value}"\n' for name, value in values.items())
    machine.write(".env", f"{text}DB_PASSWORD=forge\nDB_USERNAME=shop_prod\n")
    machine.write(".env.example", "DB_PASSWORD=placeholder")
    harmless = f"{text}/home/forge/shop_prod/a forgets a placeholder"

    assert machine.prints(harmless) == harmless
    assert machine.prints("mysql -pforge, as 'forge'.") == "mysql -p***, as '***'."


def test_composers_files_and_an_old_config_cache_count_too(machine):
    login = {"username": "robot@example.test", "password": "local/Pass1"}
    machine.write("auth.json", json.dumps({"http-basic": {"a.test": login}}).replace("/", r"\/"))
    machine.write("home/.config/composer/auth.json", '{"github-oauth": {"b.test": "globalPass2"}}')
    machine.write("elsewhere/auth.json", '{"bearer": {"c.test": "movedPass3"}}')
    machine.write("bootstrap/cache/config.php", "'password' => 'cachedPass4', 'key' => 'team_id'")
    env = {"HOME": f"{machine.folder}/home", "COMPOSER_HOME": f"{machine.folder}/elsewhere"}

    text = "echo robot@example.test local/Pass1 globalPass2 movedPass3 cachedPass4 team_id"
    assert machine.run(text, **env) == "robot@example.test *** *** *** *** team_id"


def test_the_key_of_laravels_own_session_cache_is_no_secret(machine):
    machine.write("bootstrap/cache/config.php", "'key' => '_cache', 'password' => '_cachedPass4'")

    assert machine.run("echo create_cache_table _cachedPass4") == "create_cache_table ***"


def test_a_value_counts_before_and_after_a_script_replaces_it(machine):
    machine.write(".env", f"TOKEN={SECRET}")

    assert machine.run(f"echo TOKEN=newValue1 > .env; echo {SECRET} newValue1") == "*** ***"


def test_no_cut_leaves_a_part_of_a_value(machine):
    machine.write(".env", f"TOKEN={SECRET}")
    text = f"printf {SECRET}; head -c {(1 << 20) - 8} /dev/zero | tr '\\0' .; exit 1"

    assert machine.agent.run(Script(text)).output.rstrip(".") == "***"
    assert machine.run(f"printf {SECRET[:5]}; sleep 0.3; echo {SECRET[5:]}") == "***"


def test_a_line_is_shown_while_its_script_goes_on(machine):
    lines, text = [], "echo began; until [ -e go ]; do sleep 0.01; done"
    run = steps.run(Script(text, str(machine.folder)), stream=True)
    reply = machine.agent.send(run, on_line=lines.append)

    wait_for(lambda: lines == ["began"])
    machine.write("go", "")
    assert reply.result()[0]["status"] == 0


def test_answers_stay_whole_and_errors_do_not(machine):
    machine.write(".env", f"TOKEN={SECRET}\nPIN_KEY={b'an answer'.hex()}")
    fails = steps.run(Script(f"echo {SECRET}; exit 1"), check=True)

    failed = machine.agent.run(script(f"say kind 'an answer'; echo {SECRET}; exit 1")).output

    assert list(said(failed, "kind")) == [["an answer"]] and SECRET not in failed
    assert machine.agent.run(Script(f"echo {SECRET}")).output == f"{SECRET}\n"
    assert machine.agent.send(steps.attempt(fails)).result() == [["***"]]


def test_local_output_that_no_host_can_check_is_left_out(machine):
    machine.write(".env", f"TOKEN={SECRET}")
    events, command = [], f"cat {machine.folder}/.env"
    fleet = Fleet(Playbook(file=None, hosts=()), events.append)
    fleet.hosts = [Host(HostSpec(host="here", path="/"), None, machine.agent, print)]

    assert run_tool(fleet, command, {}).output == "TOKEN=***"
    machine.agent.leave()
    assert run_tool(fleet, command, {}).output == ""
    assert "no host answers" in repr(events) and SECRET not in repr(events)


def test_laravels_own_errors_and_traces(machine):
    shutil.copytree(APP, machine.folder, dirs_exist_ok=True)
    (machine.folder / "storage/logs").mkdir(parents=True)
    machine.write(".env", f"TOKEN={SECRET}\nDB_URL=mysql://u:{SECRET[::-1]}@db/x\n")
    machine.write(
        "fail.php",
        """<?php require 'vendor/autoload.php';
        ini_set('zend.exception_ignore_args', 0);
        ini_set('zend.exception_string_param_max_len', 15);
        $env = Dotenv\\Dotenv::parse(file_get_contents('.env'));
        echo (fn () => new Exception)($env['TOKEN'], $env['DB_URL'])->getTraceAsString();
        $console = new Symfony\\Component\\Console\\Application;
        foreach (range(20, 50) as $before) {
            $error = new Exception(str_repeat('=', $before).$env['TOKEN'].'=');
            $console->renderThrowable($error, new Symfony\\Component\\Console\\Output\\StreamOutput(STDOUT, decorated: true));
        }""",  # noqa: E501
    )

    shown = machine.run("COLUMNS=50 php fail.php")

    assert "('***...', 'mysql://u:***...')" in shown and shown.count("***") > 40
    assert not set("ZqXwKvJHRYb") & set(shown.partition("{main}")[2])

    machine.write(".env", "not a name Zq7\n")
    with pytest.raises(ProbeError, match=r"invalid name at \[\*\*\*\]"):
        machine.agent.boot("app", str(machine.folder)).answer(about_release.ready())


@quickly
@given(
    value=st.text("abXY019 #$'\"\\/=é\n{}%&", min_size=4, max_size=30).map(lambda it: f"Q{it}Z"),
    quotes=st.sampled_from(["", "'", '"']),
    before=st.sampled_from(["", "export ", "  ", "A='x'\r\n", 'A="x\ny"\n', "# it's\n"]),
    after=st.sampled_from(["", "\n", "\r\n", ' # a "remark"\n', '\nB="y"\n']),
)
def test_whatever_laravel_reads_as_a_password_is_masked(lasting, value, quotes, before, after):
    if quotes == '"':
        value = value.replace("\\", "\\\\").replace('"', '\\"').replace("$", "\\$")
    else:
        value = value.translate(dict.fromkeys(map(ord, "'\n" if quotes else " #\n")))
    lasting.write(".env", f"{before}DB_PASSWORD={quotes}Q1{value}{quotes}{after}")
    read = "require 'Dotenv/autoload.php'; echo Dotenv\\Dotenv::parse(file_get_contents('.env'))"
    lasting.write("read.php", f"<?php {read}['DB_PASSWORD'];")

    assert lasting.run("php read.php").replace("*", "").strip() == ""


@quickly
@given(size=st.integers(0, 1500), width=st.integers(3, 90))
def test_a_value_is_masked_wherever_lines_and_writes_break(lasting, size, width):
    lasting.write(".env", f"TOKEN={SECRET}")
    text = "-" * size + SECRET + "-" * (1500 - size)
    lines = [text[at : at + width] for at in range(0, len(text), width)]
    lasting.write("text", "".join(f"  {line}  \n" for line in lines))

    shown = lasting.run("while IFS= read -r line; do printf '%s\\n' \"$line\"; done < text")

    assert set(shown) == set("-* \n") and shown.count("-") == 1500


def test_no_command_and_no_report_shows_a_secret(make_fleet):
    fleet = make_fleet(hosts=1, workers=1, env={"STRIPE_SECRET": SECRET, "DB_PASSWORD": "Plain-pw"})
    throw = "throw new Exception('Refused: '.env('STRIPE_SECRET'));"
    dotenv = fleet.shop("host1") / "shared/.env"

    def shown_by(command, *args, **keys):
        reports = ["--junit", "j.xml", "--summary", "s.md"] if command == "deploy" else []
        playbook = ["--playbook", fleet.playbook(**keys), "--json", *reports]
        env = {"GITHUB_ACTIONS": "true", "DEPLOYKIT_DEBUG": "1"}
        result = fleet.launch(DEPLOYKIT, command, *playbook, *args, env=env).wait()
        text = "".join([result.stdout, result.stderr, *map(take, reports[1::2])])
        assert not [it for it in (SECRET, "Plain-pw", "planted") if it in text], text
        return text

    def take(name):
        text = (fleet.dir / name).read_text()
        (fleet.dir / name).unlink()
        return text

    hooks = {"after_switch": ["notify Plain-pw --token planted-1"]}
    assert "`notify *** --token ***`" in shown_by("deploy", "--dry-run", hooks=hooks)
    hooks = {"before_pause": [{"run": f"echo é; cat {dotenv} > /dev/stderr; false", "local": True}]}
    assert "é\\nAPP_NAME=Shop" in shown_by("deploy", hooks=hooks).replace("\\u00e9", "é")
    assert "STRIPE_SECRET=***" in shown_by("guard", "--run", f"cat {dotenv}")
    assert "token=***" in shown_by("deploy", repository=f"file://{fleet.repo}?token=planted-2")
    fleet.commit(fleet.migration(1, then=throw))
    assert "Refused: ***" in shown_by("deploy")
    write(fleet.shop("host1") / "current/routes/console.php", f"<?php {throw}")
    for command in ("status", "doctor"):
        assert "Refused: ***" in shown_by(command)


def test_an_error_inside_an_answer_is_masked(machine):
    shutil.copytree(APP, machine.folder, dirs_exist_ok=True)
    machine.write(".env", f"TOKEN={SECRET}")
    machine.write("app/Jobs/Bad.php", "<?php throw new Exception('no '.env('TOKEN'));")
    probe = machine.agent.boot("app", str(machine.folder))

    [[*_, error]], _ = probe.answer(about_code.code(questions=[["class", "App\\Jobs\\Bad"]]))

    assert error == "Exception: no ***"
