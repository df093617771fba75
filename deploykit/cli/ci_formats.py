"""How a command ended, in the forms that CI services show. Whatever a name holds, it stays text."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from posixpath import join, normpath
from xml.etree.ElementTree import Element, SubElement, tostring

from rich.text import Text

from deploykit.cli import layout
from deploykit.cli.ending import Ending
from deploykit.doctor.findings import Checkup, Diagnosis
from deploykit.errors import Blocked
from deploykit.findings import Finding

SUMMARY_WIDTH = 100
SUMMARY_CHARACTERS = 200_000  # GitHub drops a summary of over 1 MiB

_MESSAGE = str.maketrans({"%": "%25", "\n": "%0A"})
_PROPERTY = _MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def annotations(command: str, ending: Ending, folder: str = "") -> Iterator[str]:
    """GitHub's workflow commands. `folder` is where the candidate is within its repository."""
    for found in _findings(ending):
        properties = {"title": f"{layout.severity(found)}: {layout.subject(found)}"}
        if found.file:
            properties["file"] = normpath(join(folder, found.file))
            properties |= {"line": str(found.line)} if found.line else {}
        level = "error" if found.blocks() else "warning"
        yield _annotation(level, properties, _plain(layout.finding_rows(found, None)))
    if _failed_otherwise(ending):
        title = {"title": f"deploykit {command}"}
        yield _annotation("error", title, _plain(layout.last_word(ending, None)))


def summary(command: str, ending: Ending) -> str:
    """Markdown. Only in a code block is nothing taken for a link, a mention, an emoji or HTML."""
    result = ending.exit_code.headline
    if isinstance(ending.report, Checkup):
        result = "Unhealthy" if ending.report.blocked else "Healthy"
    parts = [f"## deploykit {command}: {result}"]
    parts.append(_code_block(_plain(layout.last_word(ending, SUMMARY_WIDTH))[:SUMMARY_CHARACTERS]))
    findings, room = _findings(ending), SUMMARY_CHARACTERS
    for shown, found in enumerate(findings):
        block = _code_block(_plain(layout.finding(found, SUMMARY_WIDTH)))
        if (room := room - len(block)) < 0:
            parts.append(f"The log has {len(findings) - shown:,} more.")
            break
        parts.append(block)
    return "\n" + "\n\n".join(parts) + "\n"


def junit(command: str, ending: Ending) -> str:
    """A test case for the command and one for each finding, which fails if the finding blocks."""
    name, seconds = f"deploykit {command}", f"{ending.seconds:.3f}"
    suite = Element("testsuite", name=name, time=seconds)
    whole = SubElement(suite, "testcase", classname="deploykit", name=command, time=seconds)
    last_word = _plain(layout.last_word(ending, None))
    if _failed_otherwise(ending):
        SubElement(whole, "error", message=last_word.partition("\n")[0]).text = last_word
    else:
        SubElement(whole, "system-out").text = last_word
    named: Counter[tuple[str | None, str]] = Counter()
    for found in _findings(ending):
        where = (*found.queues, *(found.hosts if isinstance(found, Diagnosis) else ()))
        title = " ".join(filter(None, (found.rule, found.property, found.subject, *where)))
        # CI services show only one of the cases that share a name.
        named[found.class_name, title] += 1
        title += f" ({number})" if (number := named[found.class_name, title]) > 1 else ""
        names = {"classname": found.class_name or "deploykit", "name": title, "file": found.file}
        case = SubElement(suite, "testcase", {k: layout.inert(v) for k, v in names.items() if v})
        text, problem = _plain(layout.finding(found, None)), layout.inert(found.problem)
        if found.blocks():
            SubElement(case, "failure", type=found.severity.value, message=problem).text = text
        else:
            SubElement(case, "system-out").text = text
    counts = {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}
    suite.attrib |= {key: str(len(suite.findall(path))) for key, path in counts.items()}
    suites = Element("testsuites", suite.attrib)
    suites.append(suite)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(suites, encoding="unicode")}\n'


def _findings(ending: Ending) -> list[Finding]:
    return layout.gravest_first(ending.report.findings if ending.report else ())


def _failed_otherwise(ending: Ending) -> bool:
    """Whether there is an error that no finding stands for."""
    said = isinstance(ending.error, Blocked) and any(it.blocks() for it in _findings(ending))
    return ending.error is not None and not said


def _plain(lines: Iterable[Text]) -> str:
    return "\n".join(line.plain for line in lines).strip("\n")


def _annotation(level: str, properties: dict[str, str], message: str) -> str:
    pairs = (f"{key}={layout.inert(it).translate(_PROPERTY)}" for key, it in properties.items())
    return f"::{level} {','.join(pairs)}::{message.translate(_MESSAGE)}"


def _code_block(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
