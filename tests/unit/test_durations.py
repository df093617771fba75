import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deploykit.cli.flags import duration
from deploykit.errors import UsageError


@settings(derandomize=True)
@given(*[st.integers(0, 999)] * 3, st.integers(1, 999))
def test_the_parts_of_a_duration_add_up(days, hours, minutes, seconds):
    expected = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    assert duration(f"{days}d{hours}h{minutes}m{seconds}s", "for") == expected


@pytest.mark.parametrize("text", ["10", "0s", "-5m", "5 minutes", "5ms", "m", "1e9s", "nans"])
def test_a_duration_that_could_be_misread_is_refused(text):
    with pytest.raises(UsageError, match="--for takes a length of time"):
        duration(text, "for")
