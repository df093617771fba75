"""Finding a playbook on disk and parsing its TOML. No message quotes a line: it may be secret."""

import os
import re
import tomllib
from pathlib import Path

from deploykit.errors import Refused
from deploykit.loader.values import BACKSLASH_FIX, Invalid
from deploykit.spelling import nearest

FOLDER = Path("playbooks")
MAX_BYTES = 256 * 1024

YAML_LINE = re.compile(r"""\s*(---|- .*|["']?[\w\\$:-]+["']?:(\s.*)?)\s*""")
# tomllib needs quadratic memory for a key such as a.a.a.a, so one is refused before it looks.
DEEP_KEY = re.compile(
    r"""(?:^|[{,])[ \t\[]{0,80}+(?:(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){32}""",  # noqa: E501
    re.MULTILINE,
)


def find_playbook(which: str | None) -> Path:
    named = {file.stem: file for file in sorted(FOLDER.glob("[!.]*.toml"))}
    choose = f"Pass --playbook with a file's path or one of: {', '.join(named)}."
    create = "Run `deploykit init` to write one (TOML), or pass --playbook with a file's path."
    if which is None:
        if len(named) == 1:
            return next(iter(named.values()))
        if named:
            raise Refused(f"./{FOLDER}/ holds {len(named)} playbooks.", fix=choose)
        raise Refused(f"There is no .toml playbook in {FOLDER.absolute()}.", fix=create)

    if which in named:
        return named[which]
    for file in (Path(os.path.expanduser(which)), FOLDER / which):  # noqa: PTH111 (never raises)
        if os.path.exists(file):  # noqa: PTH110 (never raises)
            return file
    guess = nearest(which, named)
    raise Refused(
        f"There is no playbook {which}, as a path or under ./{FOLDER}/.",
        fix=f"Did you mean --playbook {guess}?" if guess else choose if named else create,
    )


def find_ssh_config(name: str, playbook: Path) -> Path:
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (never raises)
    for candidate in (path, playbook.parent / path):
        if os.path.exists(candidate) and not candidate.is_dir():  # noqa: PTH110 (never raises)
            return candidate.absolute()
    raise Invalid(
        f"`ssh_config` names {name}, which is not a file.",
        "Give its path from the working directory or from the playbook's folder, "
        "or remove the key to use ~/.ssh/config.",
    )


def read_text(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise Invalid(
            f"it cannot be read ({error.strerror}).", "Pass --playbook a file that you can read."
        ) from None
    if len(data) > MAX_BYTES:
        raise Invalid(
            f"it is larger than {MAX_BYTES // 1024} KB, the limit for a playbook.",
            "Check that this is the right file. Keep long scripts in the app's repository.",
        )
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Invalid(f"line {line} is not UTF-8 text.", "Save the file as UTF-8.") from None


def parse_toml(text: str) -> dict[str, object]:
    too_much = Invalid(
        "it is nested too deeply, or holds a number that is too long.",
        "Check that this is the right file.",
    )
    if DEEP_KEY.search(text):
        raise too_much
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise explain(str(error), text) from None
    except (RecursionError, ValueError):
        raise too_much from None


def explain(error: str, text: str) -> Invalid:
    """Names the usual reasons why a file is not TOML."""
    lines = text.split("\n")
    place = re.search(r"at line (\d+), column (\d+)", error)
    number, column = (int(place[1]), int(place[2])) if place else (len(lines), len(lines[-1]))
    line = lines[number - 1]
    if "\0" in line:
        return Invalid(f"line {number} holds a NUL byte.", "Save the file as UTF-8 text.")
    if "\r" in line.rstrip("\r"):
        return Invalid("its lines end in a lone CR.", "Save it with LF or CRLF line endings.")
    if line.lstrip().startswith("```"):
        return Invalid(f"line {number} is a Markdown code fence.", "Delete the lines with ```.")
    if YAML_LINE.fullmatch(line) or text.lstrip().startswith("{"):
        return Invalid(
            f"line {number} looks like YAML or JSON, but a playbook is TOML.",
            'Write key = "value", lists as ["a", "b"] and sections as [queue].',
        )
    if error.startswith(("Unescaped", "Invalid hex", "Escaped character")):
        return Invalid(f"line {number} has a single backslash in double quotes.", BACKSLASH_FIX)
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return Invalid(f"line {number} has curly quotes.", "Retype them as straight quotes.")
    culprit = line[column - 1 : column]
    if culprit == "\\":
        return Invalid(f"line {number} has a class name without quotes.", BACKSLASH_FIX)
    if not culprit.isascii() and not culprit.isprintable():
        return Invalid(
            f"line {number} has an invisible character (U+{ord(culprit):04X}) in column {column}.",
            "Delete it, or retype it as an ordinary space.",
        )
    if error.startswith(("Cannot overwrite", "Cannot declare", "Duplicate")):
        return Invalid(f"line {number} repeats a key or a section.", "Keep only one of the two.")
    return Invalid(
        f"it is not valid TOML: {error}.",
        'Strings need quotes (ref = "main"), lists need commas, and true and false are lower case.',
    )
