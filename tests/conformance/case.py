"""The case format: two versions of an app, and a script that queues jobs on the first."""

import re
from pathlib import Path
from typing import NamedTuple

CASES = Path(__file__).parent / "cases"
VERDICTS = ("fine", "differs", "fails")
HEADER_KEYS = ("title", "verdict", "culprit", "observed", "decidable")
SECTION = re.compile(r"^-- ((?:before|after|both)/\S+|dispatch\.php) --\n", re.MULTILINE)


class BrokenCase(Exception):
    """The case or the lab is at fault, so there is no verdict."""


class Outcome(NamedTuple):
    """What a worker on the new code made of the jobs."""

    verdict: str
    observed: str | None = None

    @property
    def harmful(self):
        return self.verdict != "fine"


class Case(NamedTuple):
    name: str
    title: str
    before: dict[str, str]  # path in the app -> text, `both/` sections included
    after: dict[str, str]
    dispatch: str
    recorded: Outcome | None = None  # a generated case has none
    culprit: str | None = None
    decidable: bool = True


def load_cases(patterns=("*",)):
    """The cases whose names match any of the shell-style patterns."""
    paths = set()
    for pattern in patterns:
        found = list(CASES.glob(f"{pattern}.case"))
        if not found:
            raise BrokenCase(f"no case is named {pattern}")
        paths.update(found)
    return [parse_case(path.stem, path.read_text(encoding="utf-8")) for path in sorted(paths)]


def parse_case(name, text):
    head, *rest = SECTION.split(text)
    header = _parse_header(name, head)
    paths, texts = rest[::2], (body.rstrip("\n") + "\n" for body in rest[1::2])
    sections = dict(zip(paths, texts, strict=True))
    if len(sections) != len(paths):
        raise BrokenCase(f"{name}: a section appears twice")
    script = sections.pop("dispatch.php", None)
    if script is None:
        raise BrokenCase(f"{name}: no dispatch.php section")
    sides = {"before": {}, "after": {}, "both": {}}
    for section, body in sections.items():
        side, _, file = section.partition("/")
        if Path(file).is_absolute() or ".." in Path(file).parts:
            raise BrokenCase(f"{name}: section leaves the app: {section}")
        sides[side][file] = body
    return Case(
        name=name,
        title=header["title"],
        before=sides["both"] | sides["before"],
        after=sides["both"] | sides["after"],
        dispatch=script,
        recorded=Outcome(header["verdict"], header.get("observed")),
        culprit=header.get("culprit"),
        decidable=header.get("decidable") != "no",
    )


def _parse_header(name, head):
    header = {}
    for line in filter(str.strip, head.splitlines()):
        key, _, value = line.partition(": ")
        if key not in HEADER_KEYS or key in header or not value.strip():
            raise BrokenCase(f"{name}: bad header line: {line}")
        header[key] = value.strip()
    if "title" not in header or header.get("verdict") not in VERDICTS:
        raise BrokenCase(f"{name}: the header needs a title and a verdict ({', '.join(VERDICTS)})")
    if (header["verdict"] == "fine") == ("culprit" in header):
        raise BrokenCase(f"{name}: a culprit goes with every verdict except fine")
    if header.get("decidable", "yes") not in ("yes", "no"):
        raise BrokenCase(f"{name}: decidable is yes or no")
    return header


def format_case(case):
    """The text that `parse_case` reads."""
    verdict, observed = case.recorded or (None, None)
    values = (case.title, verdict, case.culprit, observed, None if case.decidable else "no")
    header = "".join(f"{k}: {v}\n" for k, v in zip(HEADER_KEYS, values, strict=True) if v)
    both = {path: text for path, text in case.before.items() if case.after.get(path) == text}
    sections = {f"both/{path}": text for path, text in both.items()}
    for side, files in (("before", case.before), ("after", case.after)):
        sections |= {f"{side}/{path}": text for path, text in files.items() if path not in both}
    sections["dispatch.php"] = case.dispatch
    return header + "".join(f"\n-- {name} --\n{text}" for name, text in sections.items())
