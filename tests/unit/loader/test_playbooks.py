import json
import re
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import fields

from deploykit.errors import Refused
from deploykit.loader import forms, load_playbook, values
from deploykit.loader.files import MAX_BYTES, parse_toml
from deploykit.loader.values import Invalid
from deploykit.playbook import Hook, Hooks, HostSpec, Migrate, Playbook, Queue

REPOSITORY = Path(__file__).parents[3]
REFERENCE = (REPOSITORY / "docs/playbook.md").read_text()
BASE = {"repository": '"git@example.com:a/b.git"', "hosts": '["web1"]', "path": '"/srv/app"'}
SECRET = "hunter2"
quick = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def completed(text):
    """`text`, below the required keys that it does not set itself."""
    missing = [key for key in BASE if not re.search(rf"^{key} =", text, re.MULTILINE)]
    return "".join(f"{key} = {BASE[key]}\n" for key in missing) + text


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(content):
        data = completed(content).encode() if isinstance(content, str) else content
        Path("site.toml").write_bytes(data)
        return load_playbook("site.toml")

    return load


def refusal(action, *arguments):
    with pytest.raises(Refused) as raised:
        action(*arguments)
    return f"{raised.value.cause} {raised.value.fix}"


def test_three_lines_are_a_playbook(load):
    assert load("") == Playbook(
        file=Path("site.toml"),
        repository="git@example.com:a/b.git",
        hosts=(HostSpec(host="web1", path="/srv/app"),),
    )


def test_a_host_takes_the_top_level_path_and_php_unless_it_has_its_own(load):
    playbook = load(
        'php = "php8.4"\npath = "/srv//app/"\n'
        'hosts = ["a", {host = "b", path = "/b", php = "/opt/php", roles = ["web"]}]'
    )
    assert playbook.hosts == (
        HostSpec(host="a", path="/srv/app", php="php8.4"),
        HostSpec(host="b", path="/b", php="/opt/php", roles=("web",)),
    )


@pytest.mark.parametrize(
    "host", ["web_1", "deploy@10.0.0.1:2222", "me@corp.com@web", "::1", "u@[fe80::1%eth0]:22"]
)
def test_hosts_are_written_as_ssh_has_them(load, host):
    assert load(f'hosts = ["{host}"]').hosts[0].host == host


def test_a_command_is_a_string_or_a_table(load):
    playbook = load('reload = ["a"]\n[hooks]\non_success = ["b", {run = "c", local = true}]')
    assert playbook.reload == (Hook(run="a"),)
    assert playbook.hooks == Hooks(on_success=(Hook(run="b"), Hook(run="c", local=True)))


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("true", Migrate()),
        ("false", Migrate(when="never")),
        ('["m"]', Migrate(run=("m",))),
        ('{when = "before_pause"}', Migrate(when="before_pause")),
        ('{run = ["m"], paths = ["./db/"]}', Migrate(run=("m",), paths=("db/",))),
    ],
)
def test_the_forms_of_migrate(load, written, meant):
    assert load(f"migrate = {written}").migrate == meant


def test_shared_paths_are_tidied_and_those_always_shared_are_dropped(load):
    playbook = load('shared = ["./a/b/", "storage/", ".env", "a/b-c", "a/b-c", "storage2"]')
    assert playbook.shared == ("a/b/", "a/b-c", "storage2")


def test_env_takes_variables_from_this_machine_and_expands_them_once(load, monkeypatch):
    monkeypatch.setenv("TOKEN", "${HOME}\\1")
    playbook = load("[env]\nA = 'x${TOKEN}y'\nB = '$HOME $${TOKEN} $$'\nC = ''\n[renames]")
    assert playbook.env == {"A": "x${HOME}\\1y", "B": "$HOME ${TOKEN} $$", "C": ""}


def test_ssh_config_is_found_from_here_then_from_the_playbook_and_under_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("both", "playbooks/both", "playbooks/beside", "home/mine"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    for written, meant in {
        "both": "both",
        "beside": "playbooks/beside",
        "~/mine": "home/mine",
    }.items():
        Path("playbooks/p.toml").write_text(completed(f'ssh_config = "{written}"'))
        assert load_playbook().ssh_config == tmp_path / meant


MISTAKES = {
    "kepe = 3": "`kepe` is not a playbook key. Did you mean `keep`?",
    "[queue]\ndrain-timeout = 3": "Did you mean `drain_timeout`?",
    "[hooks]\nbefore_swich = []": "Did you mean `before_switch`?",
    'hosts = [{host = "a", role = ["x"]}]': "`hosts[0].role` is not a playbook key. Did you mean",
    'Ref = "main"': "Keys are lower case: write `ref`",
    "lease = 3": "Move `lease` under [queue]",
    "[queue]\nkeep = 3": "Move `keep` to the top",
    '[env]\nref = "v2"': "Move `ref` to the top",
    'file = "x"': "`file` is not a playbook key",
    'hosts = "web1"': "`hosts` must be a list, but it is a string",
    "hosts = []": "`hosts` is empty",
    "hosts = [1]": "`hosts[0]` must be a string or a table",
    'hosts = ["a", {host = "a"}]': "lists a twice",
    'hosts = ["a, b"]': "is not one host",
    'hosts = ["a:99999"]': "is not one host",
    f'hosts = ["me:{SECRET}@a"]': "is not one host",
    'hosts = ["-oProxyCommand=x"]': "starts with a dash",
    'hosts = [{path = "/a"}]': "`hosts[0].host` is missing",
    'path = "www"': "`path` must be an absolute path",
    'path = "~/www"': "`path` must be an absolute path",
    'path = "/"': "`path` must be an absolute path",
    'path = "/srv/app/current"': 'Name the folder that holds that link: "/srv/app"',
    'shared = ["../x"]': "`shared[0]` must be a path inside the release",
    'writable = ["/tmp"]': "`writable[0]` must be a path inside the release",
    'shared = ["."]': "inside the release",
    'shared = ["a/b", "a-b", "a"]': "lists a/b, which is inside a",
    'shared = ["storage/app"]': "inside storage",
    'ref = ""': "`ref` is empty",
    "ref = 1.2": "`ref` must be a string, but it is a number",
    "ref = 2027-01-01": "but it is a date",
    'keep = "3"': "`keep` must be a whole number",
    "keep = true": "`keep` must be a whole number",
    "keep = 0": "`keep` must be from 1 to",
    "[queue]\nlease = 0.5": "`queue.lease` must be from 1 to",
    "[queue]\nlease = nan": "`queue.lease` must be from 1 to",
    "[queue]\ndrain_timeout = inf": "`queue.drain_timeout` must be from",
    'forward_agent = "yes"': "must be true or false",
    'ssh_config = "nowhere"': "`ssh_config` names nowhere, which is not a file",
    f'health_url = "me:{SECRET}@localhost/up"': "`health_url` is not a whole http",
    'health_url = "http://localhost:x/"': "`health_url` is not a whole http",
    'reload = [{run = "x", roles = ["web"]}]': "`reload` names the role web, which no host has",
    'hosts = [{host = "a", roles = ["worker"]}]\n[hooks]\n'
    'on_failure = [{run = "x", roles = ["workers"]}]': "Did you mean worker?",
    'reload = [{run = "x", local = true, roles = ["a"]}]': "is `local`",
    "reload = [{once = true}]": "`reload[0].run` is missing",
    "migrate = []": "write migrate = false",
    'migrate = {paths = ["db"]}': "`migrate.run`, which is missing",
    'migrate = {when = "later"}': 'Use one of "paused"',
    f'[env]\n"TOKEN={SECRET}" = "x"': "cannot name an environment variable",
    f'[env]\nA = ["{SECRET}"]': "`env.A` must be a string",
    f'[env]\nA = "{SECRET}\\u0000"': "`env.A` holds a NUL",
    f'[env]\nA = "{SECRET}${{NOT_SET_ANYWHERE}}"': "${NOT_SET_ANYWHERE}, which is not set",
    f'[env]\nA = "${{A:-{SECRET}}}"': "does not open a ${NAME}",
    f"[env]\nA = {SECRET}": "not valid TOML",
    f'build = ["{SECRET}\\u0000"]': "`build[0]` holds the control character U+0000",
    f'build = ["{SECRET} App\\Jobs\\Bill"]': "line 4 has a single backslash",
    'build = ["App\\Users"]': "line 4 has a single backslash",
    'build = ["App\\billing"]': "single backslash",
    "ref = \u201cmain\u201d": "curly quotes",
    'ref\u00a0= "main"': "invisible character (U+00A0)",
    "```": "Markdown code fence",
    f'repository = "https://me:[{SECRET}@example.com/a"': "`repository` is not a valid URL",
    "keep = 1\nkeep = 2": "line 5 repeats a key",
    "[renames]\nA = 'B'\nB = 'C'": "`renames` renames A to B, and B to C",
    "[renames]\nApp\\A = 'B'": "class name without quotes",
    "[renames]\n'App\\A': 'B'": "looks like YAML",
    "[renames]\nkeep = 3": "`renames.keep` is a playbook key",
    "[renames]\nA = 3": "`renames.A` must be a string",
}


@pytest.mark.parametrize("text", MISTAKES)
def test_a_mistake_is_refused_with_the_file_and_the_fix_and_no_secret(load, text):
    message = refusal(load, text)
    assert message.startswith("site.toml: ")
    assert MISTAKES[text] in message
    assert SECRET not in message


UNREADABLE = {
    "`repository` is missing": b"",
    "`path` is missing, and a has none": b'repository = "r"\nhosts = ["a"]',
    "line 2 looks like YAML": b"# site\nhosts:\n  - web1\n",
    "looks like YAML or JSON": b'{"hosts": []}',
    "line 1 is not UTF-8": completed("").encode("utf-16"),
    "line 2 is not UTF-8": b"\xef\xbb\xbf#\n# caf\xe9",
    "lone CR": completed("").replace("\n", "\r").encode(),
    "larger than 256 KB": b"#" * (MAX_BYTES + 1),
    "nested too deeply": b"a = " + b"[" * 100_000,
    "too deeply": b"a." * 100_000 + b"a = 1",
    "number that is too long": b"keep = " + b"9" * 5000,
}


@pytest.mark.parametrize("cause", UNREADABLE)
def test_a_file_that_is_no_playbook_is_refused_with_the_cause(load, cause):
    assert cause in refusal(load, UNREADABLE[cause])


def test_a_bom_crlf_tabs_and_trailing_blanks_change_nothing(load):
    clean = completed('build = ["""\na \\\n  b\nc"""]\n[queue]\nlease = 5\n')
    saved = "\ufeff" + clean.replace(" = ", "\t=\t").replace("]\n", "] \t\n").replace("\n", "\r\n")
    assert load(saved.encode()) == load(clean.encode())
    assert load(saved.encode()).build == ("a b\nc",)


def test_a_playbook_is_found_by_path_by_name_or_as_the_only_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "no .toml playbook" in refusal(load_playbook)
    Path("playbooks").mkdir()
    Path("production").mkdir()
    production = Path("playbooks/production.toml")
    production.write_text(completed(""))
    Path("playbooks/._production.toml").touch()
    for which in (None, "production", "production.toml", "playbooks/production.toml"):
        assert load_playbook(which).file == production

    Path("playbooks/staging.toml").touch()
    assert "one of: production, staging" in refusal(load_playbook)
    assert "Did you mean --playbook staging?" in refusal(load_playbook, "stagin")
    assert "cannot be read" in refusal(load_playbook, "playbooks")
    assert "There is no playbook" in refusal(load_playbook, "x" * 5000)


@pytest.mark.parametrize("file", sorted(REPOSITORY.glob("playbooks/*")), ids=lambda file: file.name)
def test_the_examples_load(file, monkeypatch):
    monkeypatch.setenv("COMPOSER_AUTH", "{}")
    assert load_playbook(file).repository == tomllib.loads(file.read_text()).get("repository", "")


def test_the_examples_in_the_reference_load(load, monkeypatch):
    monkeypatch.setenv("COMPOSER_AUTH", "{}")
    examples = re.findall(r"```toml\n(.*?)```", REFERENCE, re.DOTALL)
    assert len({repr(load(example)) for example in examples}) == len(examples) > 1


@pytest.mark.parametrize(
    ("heading", "keys", "struct"),
    [
        ("Top-level keys", forms.TOP, Playbook),
        ("Hosts", forms.HOST, HostSpec),
        ("Queue", forms.QUEUE, Queue),
        ("Migrations", forms.MIGRATE, Migrate),
        ("Hooks", forms.HOOKS, Hooks),
        ("Commands", forms.HOOK, Hook),
    ],
)
def test_the_reference_has_every_key_and_its_default(heading, keys, struct):
    section = REFERENCE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    documented = dict(re.findall(r"^\| `([a-z_]+)` \|(.*?)\|", section, re.MULTILINE))
    assert set(documented) == set(keys)
    for field in fields(struct):
        assert field.name in keys or field.name == "file"
        if isinstance(field.default, str | int) and "top-level" not in documented[field.name]:
            assert documented[field.name].strip() == f"`{json.dumps(field.default)}`"


ALL_KEYS = st.sampled_from(
    sorted({*forms.TOP, *forms.HOST, *forms.HOOK, *forms.HOOKS, *forms.QUEUE, *forms.MIGRATE})
)
TOML_VALUES = st.recursive(
    st.text(max_size=8) | st.integers() | st.floats() | st.booleans() | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(ALL_KEYS, inner, max_size=3),
    max_leaves=6,
)


@quick
@given(st.sampled_from(sorted(forms.TOP)), TOML_VALUES)
def test_any_value_of_any_key_is_well_typed_or_refused_by_name(key, value):
    document = tomllib.loads(completed("")) | {key: value}
    try:
        playbook = forms.read_playbook(document, file=Path("p"), environment={}, locate=Path)
    except Invalid as invalid:
        assert f"`{key}" in invalid.problem
    else:
        assert all(host.path.startswith("/") for host in playbook.hosts)
        assert playbook.queue.lease >= 1
        assert type(playbook.keep) is int


@quick
@given(st.text(alphabet="ab=:-.[]{}\"'\\#, \n\r\t\0\u00a0", max_size=30))
def test_any_text_parses_as_tomllib_has_it_or_is_explained(text):
    try:
        assert parse_toml(text) == tomllib.loads(text)
    except Invalid:
        with pytest.raises(tomllib.TOMLDecodeError):
            tomllib.loads(text)


@quick
@given(
    st.lists(
        st.lists(st.sampled_from(["a", "a-", "..", ".", ""]), max_size=3).map("/".join), max_size=3
    )
)
def test_accepted_paths_stay_in_the_release_and_never_nest(written):
    try:
        paths = [Path("/release", path) for path in values.separate_paths()(written, "shared")]
    except Invalid:
        return
    assert all(Path("/release") in path.resolve().parents for path in paths)
    assert not any(outer in inner.parents for outer in paths for inner in paths)


@quick
@given(st.text(alphabet="${}A\\\n ", max_size=12))
def test_any_secret_arrives_unchanged_through_the_environment(secret):
    assert values.env_value("<${A}>", "env.X", {"A": secret}) == f"<{secret}>"
