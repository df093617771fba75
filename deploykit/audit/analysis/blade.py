"""Turns a Blade view into PHP that evaluates the same expressions under the same conditions."""

import re
from collections.abc import Iterable

from deploykit.audit.classes.code import Code
from deploykit.php import tree
from deploykit.php.source import parse_closure
from deploykit.php.unserialize import text

_PIECE = re.compile(
    r"\{\{--.*?--\}\}|@verbatim.*?@endverbatim|@\{\{.*?\}\}|@\{!!.*?!!\}|@@\w+"
    r"|\{\{(?P<echo>.*?)\}\}|\{!!(?P<raw>.*?)!!\}"
    r"|(?:@php\b(?!\s*\()|<\?php)(?P<php>.*?)(?:@endphp|\?>)"
    r"|\B@(?P<directive>\w+)[ \t]*",
    re.DOTALL,
)
_BRACKET = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[()]""")
_NAMED = re.compile(r"""\(\s*['"]([\w.:/-]+)['"]\s*(?:\)|,\s*)""")  # by the first argument
_GIVEN = re.compile(r"""['"](?!\d)(\w+)['"]\s*=>\s*(\$\w+(?=\s*[,\]]))?""")
_WITH_ARGUMENTS = {
    "if": "if {} {{",
    "elseif": "}} elseif {} {{",
    "unless": "if (!{}) {{",
    "isset": "if (isset{}) {{",
    "empty": "if (empty{}) {{",
    "foreach": "foreach {} {{",
    "forelse": "foreach {} {{",
    "for": "for {} {{",
    "while": "while {} {{",
    "continue": "if {} continue;",
    "break": "if {} break;",
    "php": "{};",
    "json": "json_encode{};",
}
_UNTIL_CHOICE = re.compile(
    r"""(?:'[^']*'|"[^"]*"|\?->|(?!&&|\|\||\b(?:if|and|or|match|switch)\b)[^?])*+"""
)
_NEAR = 200  # characters
_PERHAPS = "if (unknown()) {"
_ALWAYS_RENDERED = {"section", "component", "slot", "push", "prepend", "once", "fragment"}
# Any of these may be ended by @endif. With one that is not listed, such a view cannot be read.
_CONDITIONS = {"auth", "guest", "can", "cannot", "canany", "env", "production", "error", "session"}
_CONDITIONS |= {"hassection", "sectionmissing", "hasstack"}


def as_method(name: str, variables: Iterable[str], code: Code) -> tree.Function | None:
    """Of an object whose properties are those variables. None if it cannot be read."""
    given = "".join(f"${it} = $this->{it};" for it in variables)
    return parse_closure(f"function () {{ {given} {_compiled(name, code, ())} }}".encode())


def unconditional(view: str, maybe_empty: set[str]) -> str:
    """The view, less what lies under a condition or in a loop over one of these variables."""
    blocks = _blocks(view)
    kept, at = [], 0
    skipping = [False]  # of each open block
    while piece := _PIECE.search(view, at):
        directive = (piece["directive"] or "").lower()
        arguments = _bracketed(view, piece.end()) if directive else ""
        statement = _statement(directive, arguments, blocks)
        if not any(skipping) and not statement.startswith("}"):
            code = piece["echo"] or piece["raw"] or piece["php"] or arguments
            if directive in ("includewhen", "includeunless"):
                directive, code = "if", code.partition(",")[0]
            reached = _UNTIL_CHOICE.match(code)
            kept += [view[at : piece.start()], f"@{directive}{reached[0] if reached else ''}\n"]
        elif not any(skipping):
            kept.append(view[at : piece.start()])
        at = piece.end() + len(arguments)
        if statement.startswith("foreach"):
            names = re.findall(r"\$(\w+)", arguments.partition(" as ")[0])
            skipping.append("??" in arguments or not maybe_empty.isdisjoint(names))
        elif statement.startswith("}") or directive in ("continue", "break"):
            skipping[-1:] = [] if statement == "}" else [True]
        elif statement.endswith("{"):
            skipping.append(True)
    return "".join(kept) + ("" if any(skipping) else view[at:])


def _blocks(view: str) -> set[str]:
    return set(re.findall(r"@end(\w+)", view.lower())) - _ALWAYS_RENDERED


def _compiled(name: str, code: Code, including: tuple[str, ...]) -> str:
    view = "" if name in including else text(code.view(name) or b"")
    blocks = _blocks(view)
    statements, at = [], 0
    while piece := _PIECE.search(view, at):
        directive = (piece["directive"] or "").lower()
        arguments = _bracketed(view, piece.end()) if directive else ""
        at = piece.end() + len(arguments)
        if printed := piece["echo"] or piece["raw"]:
            statements.append(f"echo '{_words_around(piece)}', {printed};")
        elif directive == "include" and (named := _NAMED.match(arguments)):
            given = _assigned(arguments[named.end() :])
            body = _compiled(named[1], code, (*including, name))
            statements.append(f"tap(null, function () {{ {given} {body} }});")  # a scope of its own
        elif directive == "inject" and (named := _NAMED.match(arguments)):
            statements.append(f"${named[1]} = unknown();")
        else:
            statements.append(piece["php"] or _statement(directive, arguments, blocks))
            statements.append(";" if piece["php"] and view[at - 2 : at] == "?>" else "")
    return "\n".join(statements)


def _assigned(data: str) -> str:
    """The variables that an include is given."""
    if data and not data.startswith(("[", "compact(")):
        return "extract(unknown());"
    return "".join(f"${name} = {value or 'unknown()'};" for name, value in _GIVEN.findall(data))


def _statement(directive: str, arguments: str, blocks: set[str]) -> str:
    if arguments and directive in _WITH_ARGUMENTS:
        return _WITH_ARGUMENTS[directive].format(arguments)
    if directive == "else":
        return "} else {"
    if directive == "empty" or directive.startswith("else"):
        return "} " + _PERHAPS
    if directive.startswith("end"):
        return "}" if directive.removeprefix("end") in blocks else ""
    if directive in ("continue", "break"):
        return f"{directive};"
    opens = directive.removeprefix("unless") in blocks or directive in blocks | _CONDITIONS
    return _PERHAPS if opens else ""


def _words_around(piece: re.Match[str]) -> str:
    """The text on its line, which tells one place in the view from another."""
    start, end = piece.span()
    line = piece.string[max(start - _NEAR, 0) : start].rpartition("\n")[2]
    line += piece.string[end : end + _NEAR].partition("\n")[0]
    return re.sub(r"\W+", " ", _PIECE.sub("", line))


def _bracketed(view: str, start: int) -> str:
    depth = 0
    for found in _BRACKET.finditer(view, start) if view.startswith("(", start) else ():
        depth += {"(": 1, ")": -1}.get(found[0], 0)
        if not depth:
            return view[start : found.end()]
    return ""
