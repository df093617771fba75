"""How a booted release answers questions, and takes one that is asked wrongly."""

import pytest

from deploykit.app.client import ProbeError
from deploykit.app.question import Question
from deploykit.app.questions import about_release

_WORKER = """<?php
namespace App\\Console\\Commands;
{attribute}
class {name} extends \\Illuminate\\Queue\\Console\\WorkCommand {{
    protected $signature = '{command}';
    function __construct() {{ parent::__construct(app('queue.worker'), app('cache.store')); }}
}}
"""
APP_FILES = {
    f"app/Console/Commands/{name}.php": _WORKER.format(
        name=name, command=f"{name.lower()}:work", attribute=attribute
    )
    for name, attribute in {
        "Lazy": "#[\\Symfony\\Component\\Console\\Attribute\\AsCommand('lazy:work')]",
        "Plain": "",
    }.items()
}


@pytest.mark.parametrize("booted", ["sqlite"], indirect=True)
def test_a_wrong_question_is_refused_by_name_and_the_next_is_answered(store):
    def ask(name, answer, **arguments):
        return store.probe.answer(Question(name, arguments, answer))

    with pytest.raises(ProbeError, match="count_rows needs the argument connection"):
        ask("count_rows", int)
    with pytest.raises(ProbeError, match="count_rows takes no argument table"):
        ask("count_rows", int, connection="database", table="jobs")
    with pytest.raises(ProbeError, match=r"count_rows.*must be of (the )?type string"):
        ask("count_rows", int, connection=["database"])
    with pytest.raises(ProbeError, match="There is no question kernel_file"):
        ask("kernel_file", str, path="/proc/meminfo")

    assert ask("count_marked", list, only_reserved=True, marks=[]) == []


@pytest.mark.parametrize("booted", ["sqlite"], indirect=True)
def test_commands_that_extend_queue_work_are_found_and_no_others(store):
    names = store.probe.answer(about_release.worker_commands())

    assert sorted(names) == ["lazy:work", "plain:work", "queue:work"]
