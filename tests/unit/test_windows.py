"""On Windows, every way into deploykit says that it needs WSL."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "module", ["deploykit.cli.program", "deploykit.cli.tasks", "deploykit.api"]
)
def test_windows_gets_a_message_and_no_traceback(module):
    as_on_windows = f"import sys; sys.platform = 'win32'; import {module}"

    ran = subprocess.run([sys.executable, "-c", as_on_windows], capture_output=True, text=True)

    assert ran.returncode == 1
    assert "WSL" in ran.stderr and "Traceback" not in ran.stderr
