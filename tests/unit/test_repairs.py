import re
import tomllib

from hypothesis import given, settings
from hypothesis import strategies as st

from deploykit.audit.classes import former
from deploykit.repairs.lines import with_lines

names = st.from_regex(r"[A-Za-z_][A-Za-z0-9_]{0,5}", fullmatch=True)
scopes = st.lists(names, min_size=1, max_size=3).map("\\".join) | st.just("*")
keys = names | st.builds("\0{}\0{}".format, scopes, names)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.dictionaries(keys, keys, max_size=3),
    st.sampled_from(["trait", "parent", "itself", "unchecked"]),
)
def test_a_hook_reads_back_in_any_layout(pairs, then):
    written = former.hook(pairs, then)

    assert former.read_hook(written.replace("    ", "\t").replace("\n", "\r\n")) == (pairs, then)


def test_a_hook_that_was_edited_is_not_trusted():
    edited = former.hook({"a": "b"}, "trait").replace("= $values[$former]", "= -$values[$former]")

    assert former.read_hook(edited) is None


def test_rename_lines_join_the_table_that_is_there_and_keep_its_line_endings():
    playbook = b"path = '/srv'\r\n[renames]  # old\r\n'A' = 'B'\r\n[queue]\r\nlease = 9"

    changed = with_lines(playbook, {"App\\C::$d": "$e"})

    assert changed.count(b"\n") == changed.count(b"\r\n")
    assert tomllib.loads(changed.decode())["renames"] == {"A": "B", "App\\C::$d": "$e"}


def test_a_hook_opens_private_properties_for_php_7_and_one_that_does_not_is_still_known():
    written = former.hook({"a": "b"}, "itself")
    earlier, lines = re.subn(r".*(\$property = |setAccessible).*\n", "", written)
    earlier = earlier.replace("$property", "(new \\ReflectionProperty($owner, $name))")

    assert lines == 2
    assert former.read_hook(earlier) == ({"a": "b"}, "itself")
