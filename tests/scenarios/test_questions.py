"""How a booted release takes a question that is asked wrongly."""

import pytest

from deploykit.app.client import ProbeError
from deploykit.app.question import Question

APP_FILES = {}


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
