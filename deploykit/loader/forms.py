"""The keys of a playbook, and the forms in which people may write them."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from deploykit.loader import values
from deploykit.loader.values import Invalid, Reader, list_of, typed, wrong_type
from deploykit.playbook import Hook, Hooks, HostSpec, Migrate, Notify, Playbook, Queue
from deploykit.renames.table import BadRename, RenameTable
from deploykit.spelling import nearest

Keys = Mapping[str, Reader[Any]]

REQUIRED = {
    "repository": '"git@example.com:acme/shop.git", or artifact = "build.tar.gz"',
    "hosts": '["web1", "deploy@web2.example.com"]',
    "host": '"web1"',
    "url": '"${SLACK_URL}"',
}
commands = list_of(values.command, '["php artisan optimize"]')
names = list_of(values.name, '["one", "another"]')


def read_playbook(
    document: object, *, file: Path, environment: Mapping[str, str], locate: Callable[[str], Path]
) -> Playbook:
    found = read_table(document, "", TOP)
    for key in ("hosts",) if "artifact" in found else ("repository", "hosts"):
        if key not in found:
            raise _missing(key, key)
    defaults: dict[str, Any] = {key: found.pop(key) for key in ("path", "php") if key in found}
    found["hosts"] = complete_hosts(found["hosts"], defaults)
    found["env"] = {
        name: values.env_value(value, f"env.{name}", environment)
        for name, value in found.get("env", {}).items()
    }
    if "notify" in found:
        found["notify"] = notify(found["notify"]["url"], environment)
    if "ssh_config" in found:
        found["ssh_config"] = locate(found["ssh_config"])
    playbook = Playbook(file=file, **found)
    check_roles(playbook)
    return playbook


def notify(written: str, environment: Mapping[str, str]) -> Notify:
    """A variable that is wrong on this machine must not stand in the way of a rollback."""
    key = "notify.url"
    try:
        return Notify(url=values.http_url(values.env_value(written, key, environment).strip(), key))
    except Invalid as invalid:
        if not any(values.REFERENCE.findall(written)):
            raise
        return Notify(problem=invalid.problem)


def read_table(value: object, where: str, keys: Keys, *required: str) -> dict[str, Any]:
    table = typed(value, where, dict, f"[{where}], with its keys on the lines below")
    prefix = f"{where}." if where else ""
    for key in table:
        if key not in keys:
            raise Invalid(f"`{prefix}{key}` is not a playbook key.", fix_for_unknown(key, keys))
    found = {key: keys[key](item, prefix + key) for key, item in table.items()}
    for key in required:
        if key not in found:
            raise _missing(prefix + key, key)
    return found


def _missing(name: str, key: str) -> Invalid:
    example = REQUIRED.get(key, '"a shell command"')
    return Invalid(f"`{name}` is missing.", f"Add {key} = {example}.")


def fix_for_unknown(key: str, keys: Keys) -> str:
    if key.lower() in keys:
        return f"Keys are lower case: write `{key.lower()}`."
    if key in TOP:
        return f"Move `{key}` to the top of the file, above the first [section]."
    for section, its_keys in (("queue", QUEUE), ("hooks", HOOKS)):
        if key in its_keys:
            return f"Move `{key}` under [{section}]."
    if guess := nearest(key, keys):
        return f"Did you mean `{guess}`?"
    return f"Remove it. The keys here are {', '.join(keys)}."


def host(value: object, key: str) -> dict[str, Any]:
    if isinstance(value, str):
        return {"host": values.destination(value, key)}
    if isinstance(value, dict):
        return read_table(value, key, HOST, "host")
    raise wrong_type(value, key, "a string or a table", '"web1" or { host = "web1" }')


def via(value: object, key: str) -> tuple[str, ...]:
    example = '["ssh", "web1"]'
    if not (words := list_of(values.text, example)(value, key)):
        raise Invalid(f"`{key}` is empty.", f"Give a command and its arguments: via = {example}.")
    return words


def complete_hosts(
    entries: tuple[dict[str, Any], ...], defaults: dict[str, Any]
) -> tuple[HostSpec, ...]:
    if not entries:
        raise Invalid("`hosts` is empty.", f"Name at least one: hosts = {REQUIRED['hosts']}.")
    hosts: dict[str, HostSpec] = {}
    for entry in entries:
        name = entry["host"]
        if name in hosts:
            raise Invalid(
                f"`hosts` lists {name} twice.",
                'List it once. One host can have several roles: roles = ["web", "worker"].',
            )
        if "path" not in defaults | entry:
            raise Invalid(
                f"`path` is missing, and {name} has none of its own.",
                'Add path = "/var/www/shop" at the top of the file.',
            )
        hosts[name] = HostSpec(**defaults | entry)
    return tuple(hosts.values())


def hook(value: object, key: str) -> Hook:
    if isinstance(value, str):
        return Hook(run=values.command(value, key))
    if not isinstance(value, dict):
        raise wrong_type(value, key, "a string or a table", '"cmd" or { run = "cmd", once = true }')
    found = Hook(**read_table(value, key, HOOK, "run"))
    if found.local and found.roles:
        raise Invalid(
            f"`{key}` is `local`, so it runs on no host, but it has `roles`.",
            "Remove one of the two.",
        )
    return found


def check_roles(playbook: Playbook) -> None:
    """A hook for a role that no host has would silently never run."""
    known = {role for spec in playbook.hosts for role in spec.roles}
    lists = {f"hooks.{name}": hooks for name, hooks in asdict(playbook.hooks).items()}
    for key, hooks in {"reload": playbook.reload, **lists}.items():
        for role in (role for each in hooks for role in each.roles if role not in known):
            guess = nearest(role, known)
            raise Invalid(
                f"`{key}` names the role {role}, which no host has.",
                f"Did you mean {guess}?"
                if guess
                else f'Give it to a host: hosts = [{{ host = "web1", roles = ["{role}"] }}].',
            )


def migrate(value: object, key: str) -> Migrate:
    if isinstance(value, bool):
        return Migrate() if value else Migrate(when="never")
    if isinstance(value, list):
        found = Migrate(run=commands(value, key))
    elif isinstance(value, dict):
        found = Migrate(**read_table(value, key, MIGRATE))
    else:
        raise wrong_type(value, key, "false, a list or a table", '["php artisan migrate --force"]')
    if found.run == ():
        raise Invalid(f"`{key}` lists no command.", "To run no migrations, write migrate = false.")
    if found.paths and found.run is None:
        raise Invalid(
            f"`{key}.paths` says when to skip `{key}.run`, which is missing.",
            "Add `run`, or remove `paths`: Laravel knows which of its own migrations are pending.",
        )
    return found


def env(value: object, key: str) -> dict[str, object]:
    table = typed(value, key, dict, '[env], with NAME = "value" on the lines below')
    for position, name in enumerate(table, 1):
        if not values.VARIABLE.fullmatch(name):
            shown = name.partition("=")[0]  # what follows an = may be a secret
            raise Invalid(
                f"name {position} of `{key}` ({shown}) cannot name an environment variable.",
                "Use letters, digits and underscores, and do not start with a digit.",
            )
        if name in TOP:  # a line added at the end of the file lands in its last section
            raise Invalid(f"`{key}.{name}` is a playbook key.", fix_for_unknown(name, {}))
    return table


def renames(value: object, key: str) -> dict[str, str]:
    table = typed(value, key, dict, r"[renames], with 'App\Jobs\A' = 'App\Jobs\B' below it")
    for old, new in table.items():
        if old in TOP and old.islower():  # a line added at the end of the file lands here
            raise Invalid(f"`{key}.{old}` is a playbook key.", fix_for_unknown(old, {}))
        values.text(old, key)
        values.text(new, f"{key}.{old}")
    try:
        return RenameTable.parse(table).lines()
    except BadRename as bad:
        raise Invalid(f"`{key}` {bad.problem}", bad.fix) from None


hook_list = list_of(hook, '["cmd", { run = "cmd", once = true }]')

HOST: Keys = {
    "host": values.destination,
    "roles": names,
    "path": values.site_path,
    "php": values.name,
    "via": via,
}
HOOK: Keys = {
    "run": values.command,
    "once": values.boolean,
    "roles": names,
    "local": values.boolean,
}
HOOKS: Keys = dict.fromkeys(Hooks.__struct_fields__, hook_list)
MIGRATE: Keys = {
    "run": commands,
    "paths": list_of(values.release_path, '["database/migrations"]'),
    "when": values.one_of("paused", "before_pause", "never"),
}
QUEUE: Keys = {
    "drain_timeout": values.number(float, 0.1, 86400),
    "lease": values.number(float, 1, 3600),
    "watch": values.number(float, 0, 3600),
    "let_finish": names,
    "connections": names,
}
TOP: Keys = {
    "repository": values.git_url,
    "artifact": lambda value, key: Path(values.name(value, key)),
    "hosts": list_of(host, REQUIRED["hosts"]),
    "path": values.site_path,
    "ref": values.name,
    "subdirectory": values.subdirectory,
    "php": values.name,
    "ssh_config": values.name,
    "forward_agent": values.boolean,
    "env": env,
    "build": commands,
    "shared": values.separate_paths(".env", "storage"),
    "writable": values.separate_paths(),
    "web_user": values.name,
    "keep": values.number(int, 1, 1000),
    "migrate": migrate,
    "reload": hook_list,
    "health_url": values.http_url,
    "queue": lambda value, key: Queue(**read_table(value, key, QUEUE)),
    "hooks": lambda value, key: Hooks(**read_table(value, key, HOOKS)),
    "notify": lambda value, key: read_table(value, key, {"url": values.text}, "url"),
    "renames": renames,
}
