"""Where new values for .env come from: a variable, a hidden prompt or an editor. Never a flag."""

import getpass
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from deploykit.cli.questions import asker
from deploykit.errors import DeploykitError, Interrupted, UsageError

_EMPTY = "For an empty value, use `deploykit env --edit`."


def value_of(name: str) -> str:
    """An empty one is refused: it is what CI gives for a secret that is missing."""
    if (value := os.environ.get(name)) is not None:
        if not value:
            raise UsageError(f"The variable {name} is empty here.", fix=f"Set it. {_EMPTY}")
        return value
    from_variable = f'Put it in the variable, as in: export {name}="$(cat FILE)"'
    if not asker():
        raise UsageError(
            f"There is no variable {name} here, and no terminal at which to ask for its value.",
            fix=from_variable,
        )
    try:
        value = getpass.getpass(f"Value of {name} (hidden) > ")
    except (EOFError, UnicodeDecodeError):
        value = ""
    except Interrupted:
        print(file=sys.stderr)  # the cursor is still beside the question
        raise
    if not value:
        raise UsageError(f"No text was given for {name}.", fix=f"Type or paste it. {_EMPTY}")
    if value.startswith("-----BEGIN") and "-----END" not in value:
        raise UsageError("The prompt takes one line, and that key has more.", fix=from_variable)
    return value


@contextmanager
def editor() -> Iterator[Callable[[str], str]]:
    """Gives a function that has a person edit a text. If the block fails, their work is kept."""
    program = os.environ.get("VISUAL") or os.environ.get("EDITOR") or ("vi" if asker() else None)
    if not program:
        raise UsageError("--edit needs a terminal, or EDITOR.", fix="In a script, use --set.")
    in_memory = os.environ.get("XDG_RUNTIME_DIR", "")
    folder = tempfile.mkdtemp(
        None, "deploykit-", in_memory if os.access(in_memory, os.W_OK) else None
    )
    file, keep, edited = Path(folder, ".env"), False, False

    def edit(text: str) -> str:
        nonlocal edited
        file.touch(0o600)
        file.write_bytes(text.encode(errors="surrogateescape"))
        status = subprocess.run(["sh", "-c", f'{program} "$0"', file], check=False).returncode
        if status or not file.is_file():
            raise UsageError(
                f"The editor `{program}` ended with status {status}, or removed the file.",
                fix="Set EDITOR to one that waits until you close the file, such as `code --wait`.",
            )
        result = file.read_bytes().decode(errors="surrogateescape")
        edited = result != text
        return result

    try:
        yield edit
    except DeploykitError as error:
        if keep := edited:
            error.state += f" Your edit is kept in {shlex.quote(str(file))}: delete it when done."
        raise
    finally:
        if not keep:
            shutil.rmtree(folder, ignore_errors=True)
