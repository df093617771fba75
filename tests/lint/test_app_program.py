"""PHP finds a wrong name or a missing argument only when it gets to that line. These find all."""

import json
import re
import subprocess
from importlib import import_module
from inspect import getmembers, isfunction, signature
from pathlib import Path
from pkgutil import iter_modules

import pytest

import deploykit
from deploykit.app import questions
from deploykit.php_program import php_sources
from tests.lint.php import _field, _nodes, _text

PACKAGE = Path(deploykit.__file__).parent
APP = PACKAGE / "app/php"
LARAVELS = {"app", "app_path", "base_path", "cache", "class_uses_recursive", "collect", "config"}
LARAVELS |= {"database_path", "now"}
CONSTRUCTS = {"empty", "exit", "isset"}
TOKENS = """
    $sign = fn ($it) => is_array($it) ? [$it[1], $it[2]] : $it;
    $counts = fn ($it) => ! in_array($it[0], [T_WHITESPACE, T_COMMENT, T_DOC_COMMENT], true);
    $read = fn ($source) => array_values(array_map($sign, array_filter(token_get_all($source), $counts)));
    echo json_encode(array_map(fn ($it) => sha1(serialize($read($it))), json_decode(fgets(STDIN))));
"""  # noqa: E501


def texts(folder, pattern):
    return {file: file.read_text(encoding="utf-8") for file in folder.rglob(pattern)}


def run_php(code, given=None):
    return json.loads(
        subprocess.check_output(["php", "-r", code], input=json.dumps(given).encode())
    )


def children(node, field):
    return [it for it in _field(node, field).named_children if it.type != "comment"]


def test_every_function_that_is_called_exists_and_takes_that_many_arguments():
    nodes = [node for text in texts(APP, "*.php").values() for node in _nodes(text)]
    takes = {}
    for node in (it for it in nodes if it.type == "function_definition"):
        parameters = children(node, "parameters")
        needed = sum(not _field(it, "default_value") for it in parameters)
        takes[_text(_field(node, "name"))] = range(needed, len(parameters) + 1)
    known = (
        LARAVELS
        | CONSTRUCTS
        | set(run_php("echo json_encode(get_defined_functions()['internal']);"))
    )

    def is_sound(call):
        name, given = _text(_field(call, "function")), children(call, "arguments")
        if name not in takes:
            return name in known
        return len(given) in takes[name] or any(_text(it).startswith("...") for it in given)

    calls = [it for it in nodes if it.type == "function_call_expression"]
    calls = [it for it in calls if _field(it, "function").type == "name"]
    assert calls
    assert [_text(it) for it in calls if not is_sound(it)] == []


def declared_questions():
    modules = [
        import_module(f"{questions.__name__}.{it.name}") for it in iter_modules(questions.__path__)
    ]
    functions = [it for module in modules for _, it in getmembers(module, isfunction)]
    functions = [it for it in functions if it.__module__.startswith(f"{questions.__name__}.")]
    return {it.__name__: signature(it).parameters.values() for it in functions}


def test_python_and_php_agree_on_each_question_and_its_arguments():
    def name(parameter):
        return re.sub("[A-Z]", r"_\g<0>", _text(_field(parameter, "name"))[1:]).lower()

    nodes = [node for text in texts(APP, "questions.php").values() for node in _nodes(text)]
    functions = [it for it in nodes if it.type == "function_definition"]
    answered = {_text(_field(it, "name")): children(it, "parameters") for it in functions}
    declared = declared_questions()

    assert declared.keys() == answered.keys()
    for question, parameters in declared.items():
        named = [it for it in parameters if it.kind != it.VAR_KEYWORD]
        needed = {name(it) for it in answered[question] if not _field(it, "default_value")}
        assert {it.name for it in named} <= set(map(name, answered[question])), question
        assert len(named) < len(parameters) or needed <= {it.name for it in named}, question


def test_every_lua_script_that_is_named_exists_and_none_is_left_over():
    scripts = texts(APP, "*.lua")
    php = "".join(texts(APP, "*.php").values())

    named = {*re.findall(r"'(\S+\.lua)'", php)}
    named |= {*re.findall(r"--include (\S+)", "".join(scripts.values()))}

    assert named == {str(file.relative_to(APP)) for file in scripts}
    assert "redis.call" not in php


@pytest.mark.parametrize("program", ["app", "agent"])
def test_what_is_sent_has_the_code_of_every_file_on_the_same_lines(program):
    written = list(texts(PACKAGE / program / "php", "*.php").values())
    _, *sent = php_sources(f"deploykit.{program}")

    assert sorted(run_php(TOKENS, sent)) == sorted(run_php(TOKENS, written))
    assert len("".join(sent)) < len("".join(written))
