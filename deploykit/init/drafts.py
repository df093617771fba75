"""The text of the files that `init` writes."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from importlib.resources import files

from deploykit.init.servers import Server
from deploykit.playbook import Queue

IMPORT = "from deploykit.cli.tasks import *"
TASKS = f'''"""Lets Invoke run deploykit's commands, as in `invoke deploy`. Add your own below."""

{IMPORT}  # noqa: F403
'''
_SETTING = re.compile(r"(?:# )?(?P<key>\w+) = .*?(?:  +(?P<note># .*))?")
_LONGEST_DRAIN = 86400


def template(name: str) -> str:
    return files("deploykit.init").joinpath("templates", name).read_text(encoding="utf-8")


def playbook(
    servers: Sequence[Server], settings: Mapping[str, object], *, forge: bool, timeout: int
) -> str:
    """`timeout` is the longest that a worker gives a job."""
    name = "forge" if forge else "horizon" if any(it.horizon for it in servers) else "one-server"
    drain = min(timeout + 30, _LONGEST_DRAIN) if timeout >= Queue().drain_timeout else None
    values = {**settings, **_of_servers(servers), "drain_timeout": drain}
    return fill(template(f"{name}.toml"), {key: value for key, value in values.items() if value})


def _of_servers(servers: Sequence[Server]) -> dict[str, object]:
    first = servers[0]
    reloads = list(dict.fromkeys(it.reload for it in servers))
    commands = [command for command in reloads if command]
    roles = {it: f"web-{n + 1}" if n else "web" for n, it in enumerate(commands) if reloads[1:]}

    def host(server: Server) -> object:
        own = {
            "roles": server.reload in roles and [roles[server.reload or ""]],
            "path": server.path != first.path and server.path,
            "php": server.php != first.php and server.php,
        }
        own = {key: value for key, value in own.items() if value}
        return {"host": server.host, **own} if own else server.host

    return {
        "hosts": [host(server) for server in servers],
        "path": first.path,
        "php": first.php != "php" and first.php,
        "shared": sorted({path for server in servers for path in server.shared}),
        "reload": [{"run": it, "roles": [roles[it]]} if roles else it for it in commands],
    }


def fill(example: str, values: Mapping[str, object]) -> str:
    """The example with these values. Its other settings become comments, and its notes stay."""
    _, _, body = example.partition("\n")  # its first line says whom the example is for
    top, *sections = re.split(r"(?m)^(?=\[)", body)
    named = {found["key"] for line in body.split("\n") if (found := _SETTING.fullmatch(line))}
    extra = "".join(f"{key} = {_toml(values[key])}\n" for key in values if key not in named)

    def rewrite(line: str) -> str:
        if not (found := _SETTING.fullmatch(line)):
            return line
        if found["key"] not in values:
            return f"# {line.removeprefix('# ')}"
        return f"{found['key']} = {_toml(values[found['key']])}  {found['note'] or ''}".rstrip()

    top, *sections = ("\n".join(map(rewrite, part.split("\n"))) for part in (top, *sections))
    return "".join(["# Written by `deploykit init`.\n", top, extra and f"{extra}\n", *sections])


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def job(
    service: str,
    name: str,
    branch: str,
    *,
    on_push: bool = True,
    tests: str = "run-tests.yml",
    folder: str = ".",
) -> str:
    """The example for "github" or "gitlab". `tests` is the workflow that GitHub's calls first."""
    text = template(f"{service}.yml")
    if not on_push:
        text = text.replace('  push:\n    branches: ["main"]\n', "")
        text = text.replace('!= "schedule"\n', '!= "schedule"\n      when: manual\n')
    words = {
        "production": name,
        '"main"': _spelled(service, branch),
        'run-tests.yml"': json.dumps(tests, ensure_ascii=False)[1:],
    }
    text = re.sub("|".join(words), lambda found: words[found[0]], text)
    if folder == ".":
        return text
    enter = f"cd {shlex.quote(f'./{folder}')}"
    for line, moved in {
        "        run: exec deploykit": f"        working-directory: {json.dumps(folder)}\n",
        "    - deploykit deploy": f"    - {json.dumps(enter)}\n",
    }.items():
        text = text.replace(line, moved + line)
    return text.replace("--junit deploykit.xml", '--junit "$CI_PROJECT_DIR/deploykit.xml"')


def deploys_pushes(service: str, job: str, branch: str) -> bool:
    """Whether that file, which may have been edited since, starts on each push to the branch."""
    code = re.sub(r"(?m)^\s*#.*", "", job)
    spelled = re.escape(_spelled(service, branch)[1:-1])
    named = re.search(rf"(?<![\w/.-]){spelled}(?![\w/.-])", code)
    return bool(named) and ("push:" in code if service == "github" else "when: manual" not in code)


def _spelled(service: str, branch: str) -> str:
    """To GitHub a branch is a pattern. To GitLab it is a string inside a YAML one."""
    pattern = re.sub(r"[!+]", r"\\\g<0>", branch)
    return json.dumps(pattern if service == "github" else branch, ensure_ascii=False)


def tests(service: str, folder: str) -> str:
    return template(f"{service}-tests.yml").replace('"."', json.dumps(folder, ensure_ascii=False))


def check(service: str, playbook: str | None, folder: str) -> str:
    """The pull-request check for an app in that folder of its repository."""
    text = template(f"{service}-check.yml")
    text = text.replace(" --since ", f" --playbook {playbook} --since ") if playbook else text
    return text.replace('"."', json.dumps(folder, ensure_ascii=False))
