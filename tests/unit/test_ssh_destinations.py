import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deploykit.errors import Refused
from deploykit.ssh.config import split_destination

quick = settings(derandomize=True, deadline=None, database=None)


@quick
@given(
    st.sampled_from([None, "deploy", "first.last@example.com"]),
    st.ip_addresses().map(str) | st.sampled_from(["web1", "a-b.example.com", "fe80::1%eth0"]),
    st.none() | st.integers(1, 65535),
)
def test_a_destination_splits_into_the_parts_that_made_it(user, host, port):
    text = host if port is None else f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    assert split_destination(f"{user}@{text}" if user else text) == (user, host, port)


@pytest.mark.parametrize(
    "text", ["", "-v", "-v@web", "me@-v", "[-v]:22", "a b", "a;b", "$(a)", "web:0", "web:x", "a\n"]
)
def test_what_could_pass_for_an_option_or_a_command_is_not_a_host(text):
    with pytest.raises(Refused, match="is not a host"):
        split_destination(text)
