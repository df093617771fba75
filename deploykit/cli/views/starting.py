"""What `init` found, wrote and still needs."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.text import Text

from deploykit.cli.layout import Width, hanging, inert, label
from deploykit.spelling import count

if TYPE_CHECKING:
    from deploykit.init.servers import Server
    from deploykit.init.wishes import Started

LAYOUTS = {
    "deploykit": "laid out by deploykit",
    "deployer": "laid out by Deployer",
    "forge": "laid out by Forge",
    "envoyer": "laid out by Envoyer or Forge",
    "releases": "with releases/ and current",
    "in-place": "one checkout, updated in place",
    "empty": "with no release yet",
}


def started(result: "Started", width: Width) -> Iterator[Text]:
    for server in result.servers:
        yield Text(inert(server.host), "bold")
        yield from _rows(_facts(server), width)
    if result.playbook:
        yield Text(inert(result.playbook), "bold")
        code = result.repository and f"{result.ref} of {result.repository}"
        yield from _rows({"code": code}, width)
        yield Text()
    for word, style, lines in (
        ("wrote", "green", result.written),
        ("kept", "dim", result.kept),
        ("warning", "bold yellow", result.warnings),
        ("missing", "bold red", result.missing),
    ):
        for line in lines:
            yield from hanging(label(word, style), line, width, lines=False)
    for service in result.services:
        yield Text()
        yield from hanging(Text(), service.advice, width, lines=False)
        yield Text()
        # Flush left and never wrapped, so that it can be pasted.
        yield from (Text(inert(line), "cyan") for line in service.text.splitlines())
    yield Text()
    yield Text("Once nothing is missing, run:" if result.missing else "Next, run:", "bold")
    for command in result.next:
        yield Text(f"  {command}")


def _facts(server: "Server") -> dict[str, str | None]:
    return {
        "app": f"{server.path}, {LAYOUTS[server.layout]}",
        "php": server.php,
        "queues": "Horizon" if server.horizon else f"{count(server.workers, 'worker')} seen",
        "shared": ", ".join(server.shared),
        "reload": server.reload,
    }


def _rows(rows: dict[str, str | None], width: Width) -> Iterator[Text]:
    for name, text in rows.items():
        if text:
            yield from hanging(label(f"  {name}"), text, width, lines=False)
