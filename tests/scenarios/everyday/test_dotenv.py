"""The editor of .env, judged by what the app's own phpdotenv reads before and after."""

import re

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from deploykit import dotenv
from tests.lab.everyday import Phpdotenv

NAMES = st.sampled_from(["A", "AB", "b_2", "a.b", "export"])
PIECES = [*"ab1 \t\n\r\f'\"\\$#={}né\u2028\x85😀", '="', "${A}", "\\n", "export "]
VALUES = st.lists(
    st.sampled_from(PIECES) | st.characters(codec="utf-8", min_codepoint=1), max_size=8
)
VALUES = VALUES.map("".join)
WRITTEN = ["", "1", "a=b", "'a # b'", '"a b"', '"a\nAB=2\n# c"', '"\\"\\\\"', "it's", '"\\$x\\n"']
ENTRIES = st.builds(
    lambda before, name, equals, value, after: before + name + equals + value + after,
    st.sampled_from(["", "", "export ", "  "]),
    NAMES | st.just('"A"'),
    st.sampled_from(["=", "=", " =", " = "]),
    st.sampled_from(WRITTEN),
    st.sampled_from(["", "", " ", " # note", '#it\'s "so"']),
)
LINES = ENTRIES | st.sampled_from(["", "  ", "# A=1", '# say A="x', "AB", "b_2"])
JUNK = st.builds(
    "{}={}".format,
    NAMES,
    VALUES.map(lambda it: re.sub(r"\$\{|[^\t\n\r -~]", "", it)).filter(lambda it: "${" not in it),
)
repeatably = settings(max_examples=300, deadline=None, database=None)


@st.composite
def files(draw, lines=LINES):
    text = "\n".join(draw(st.lists(lines, max_size=6))) + draw(st.sampled_from(["", "\n"]))
    newline = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    return draw(st.sampled_from(["", "\ufeff"])) + text.replace("\n", newline)


@pytest.fixture(scope="module")
def phpdotenv(php):
    with Phpdotenv(php) as read:
        yield lambda text: read(text.encode())


@seed(1)
@repeatably
@given(files(), NAMES, VALUES)
def test_setting_or_removing_a_name_changes_that_name_alone(phpdotenv, text, name, value):
    if (before := phpdotenv(text)) is None:
        assert dotenv.faulty_lines(text)
        return
    changed, dropped = dotenv.put(text, name, dotenv.quoted(value)), dotenv.drop(text, name)

    assert phpdotenv(changed) == before | {name: value}
    assert phpdotenv(dropped) == {key: it for key, it in before.items() if key != name}
    assert dotenv.meaning(dotenv.values(changed)[name]) == (value,)
    assert not dotenv.faulty_lines(changed)
    assert dotenv.drop(changed, name).rstrip("\r\n") == dropped.rstrip("\r\n")
    assert changed.count("# note") >= text.count("# note")


@seed(1)
@repeatably
@given(files(LINES | JUNK))
def test_a_file_is_read_as_phpdotenv_reads_it(phpdotenv, text):
    ours = {name: "".join(dotenv.meaning(it)) for name, it in dotenv.values(text).items()}

    assert (None if dotenv.faulty_lines(text) else ours) == phpdotenv(text)


def test_a_quote_that_is_never_closed_takes_no_other_line_with_it():
    text = 'A="open\nB=1\nC="x"\n'

    assert dotenv.faulty_lines(text) == [1]
    assert dotenv.put(text, "A", "1") == 'A=1\nB=1\nC="x"\n'
