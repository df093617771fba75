"""Turns a package's `php` folder into the program that is sent to a host on each run."""

import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable

# Only comments that have their lines to themselves, so that no string needs to be parsed.
_PHP_COMMENT = re.compile(r"^(?://.*|/\*\*(?s:.*?)\*/$)", re.MULTILINE)
_LUA_COMMENT = re.compile(r"^--.*\n", re.MULTILINE)
_LUA_INCLUDE = re.compile(r"^--include (\S+)$", re.MULTILINE)
_FUNCTION = re.compile(r"^function (\w+)", re.MULTILINE)


@cache
def php_sources(package: str) -> list[str]:
    """Its PHP files, for a host to evaluate in this order.

    A folder's files come before those of its subfolders, which may so implement its interfaces.
    `main.php` runs the loop, and comes last.
    """
    texts = dict(_read(files(package).joinpath("php")))
    paths = sorted((it for it in texts if it.endswith(".php")), key=lambda it: it == "main.php")
    return [_constants(texts), *(_without_comments(texts[path]) for path in paths)]


def _read(folder: Traversable, above: str = "") -> Iterator[tuple[str, str]]:
    """The path and the text of each source file, without indentation."""
    for entry in sorted(folder.iterdir(), key=lambda it: (it.is_dir(), it.name)):
        if entry.is_dir():
            yield from _read(entry, f"{above}{entry.name}/")
        elif entry.name.endswith((".php", ".lua")):
            lines = entry.read_text(encoding="utf-8").split("\n")
            yield above + entry.name, "\n".join(map(str.lstrip, lines))


def _without_comments(php: str) -> str:
    """Every line keeps its number, for the sake of PHP's error messages."""
    return _PHP_COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), php)


def _constants(texts: dict[str, str]) -> str:
    """What the program cannot find out itself, since none of its files is on the host.

    LUA has each script by its path. QUESTIONS names the functions of each `questions.php`.
    """
    scripts = (
        f"{_quoted(path)} => {_quoted(_lua(path, texts))}"
        for path in texts
        if path.endswith(".lua")
    )
    questions = (
        _quoted(name)
        for path, text in texts.items()
        if path.rpartition("/")[2] == "questions.php"
        for name in _FUNCTION.findall(text)
    )
    return (
        f"<?php namespace Deploykit; const LUA = [{', '.join(scripts)}];"
        f" const QUESTIONS = [{', '.join(questions)}];"
    )


def _lua(path: str, texts: dict[str, str]) -> str:
    """A line `--include PATH` stands for that file, since Redis has no `require`."""
    whole = _LUA_INCLUDE.sub(lambda line: _lua(line[1], texts), texts[path])
    return _LUA_COMMENT.sub("", whole).strip()


def _quoted(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
