"""Does for waiting jobs what moved from build() or handle() to the constructor."""

import re
from itertools import takewhile

from tree_sitter import Node

from deploykit.audit.classes.code import ClassFacts
from deploykit.audit.payloads.problems import short
from deploykit.audit.shims import LACKING, comment_on
from deploykit.findings import Finding
from deploykit.repairs.classfile import ClassFile, code_of, declaration, field, methods, name_of
from deploykit.repairs.context import RepairContext
from deploykit.repairs.draft import CannotRepair

_ASSIGNMENT = re.compile(r"\$this->(\w+)\s*=\s*(.+);", re.DOTALL)
_PROPERTY_SET_BY = {"view": "view", "markdown": "markdown", "text": "textView"}


def repeat_moved_calls(finding: Finding, context: RepairContext) -> str:
    """Only if the constructor makes every call that build() lost, so that nothing is left out."""
    name = finding.class_name or ""
    before, after = context.both(name)
    file = ClassFile.of(after, context.draft)
    was = _live_methods(before, after, context).get("build")
    build = file.method("build")
    if (
        was is None
        or not all(map(_chain, _statements(was)))
        or (after.method("build") and not build)
    ):
        raise CannotRepair
    kept = _calls(build)
    moved = {plain: call for plain, call in _calls(was).items() if plain not in kept}
    if not moved or not moved.keys() <= _calls(file.method("__construct")).keys():
        raise CannotRepair
    code = "".join(moved.values())
    if re.search(r"\$(?!this\b)", code):
        raise CannotRepair
    test, holder, word = _sign_of_old_mail(finding, code)
    comment = comment_on([word], f"{name}::${holder}", LACKING)
    shim = f"if ({test}) {{ {comment}\n    $this{code};\n}}"
    if build:
        file.start_with(build, shim)
    else:
        body = shim.replace("\n", "\n    ")
        file.add_method(f"public function build()\n{{\n    {body}\n\n    return $this;\n}}")
    return f"{short(name)}::build() does for waiting mail what the constructor now does."


def repeat_moved_assignments(name: str, wanted: str, context: RepairContext) -> str:
    """Only those that opened handle(), so that nothing had run before them."""
    before, after = context.both(name)
    file, old = ClassFile.of(after, context.draft), _live_methods(before, after, context)
    handle = file.method("handle")
    found = (_ASSIGNMENT.fullmatch(code_of(it)) for it in _statements(old.get("handle")))
    opening = list(filter(None, takewhile(bool, found)))
    made = {_plain(code_of(it)) for it in _statements(file.method("__construct"))}
    if handle is None or wanted not in {it[1] for it in opening}:
        raise CannotRepair
    lines = []
    for statement, assigned, value in (it.group(0, 1, 2) for it in opening):
        declared = before.property(assigned)
        if (
            _plain(statement) not in made
            or re.search(r"\$(?!this\b)", value)
            or re.search(rf"->{assigned}\s*(\?\?)?=(?!=)", code_of(handle))
            or re.search(rf"\b{assigned}\b", code_of(old.get("__construct")))
            or declared is None
            or declared.default_value is not None
        ):
            raise CannotRepair
        comment = comment_on([], f"{name}::${assigned}", LACKING)
        lines.append(f"$this->{assigned} ??= {value}; {comment}")
    file.start_with(handle, "\n".join(lines))
    return f"{short(name)}::handle() sets ${wanted} for waiting jobs, as the constructor now does."


def _live_methods(before: ClassFacts, after: ClassFacts, context: RepairContext) -> dict[str, Node]:
    """A subclass may have a constructor of its own."""
    if before.file is None or context.has_subclasses(after):
        raise CannotRepair
    old = declaration(context.live.files.sources([before.file])[0], before.name)
    return {name_of(it): it for it in methods(old)} if old else {}


def _plain(code: str) -> str:
    """A constructor may write `$id` for `$this->id`."""
    return re.sub(r"\s+|(?<=\$)this->", "", code)


def _sign_of_old_mail(finding: Finding, code: str) -> tuple[str, str, str]:
    """A test in PHP, and the property and the word in it that such mail lacks."""
    if finding.property == "viewData":
        key = finding.subject
        if re.fullmatch(r"\w+", key) and re.search(rf"""['"]{key}['"]""", code):
            return f"! array_key_exists('{key}', $this->viewData)", "viewData", key
    elif call := re.search(rf"""->({"|".join(_PROPERTY_SET_BY)})\(\s*['"]([\w.-]+)['"]""", code):
        return f"! $this->{_PROPERTY_SET_BY[call[1]]}", _PROPERTY_SET_BY[call[1]], call[2]
    raise CannotRepair


def _calls(method: Node | None) -> dict[str, str]:
    """Those on $this outside any branch, by their plain spellings."""
    calls = (call for it in _statements(method) for call in _chain(it))
    return {_plain(call): call for call in calls}


def _statements(method: Node | None) -> list[Node]:
    statements = field(method, "body").named_children if method else []
    return [it for it in statements if it.type != "comment" and code_of(it) != "return $this;"]


def _chain(statement: Node) -> list[str]:
    """The calls in `$this->a()->b();`, or none if it is another kind of statement."""
    if statement.type not in ("expression_statement", "return_statement"):
        return []
    node, calls = next(iter(statement.named_children), statement), list[str]()
    while node.type == "member_call_expression":
        calls.insert(0, f"->{name_of(node)}{code_of(field(node, 'arguments'))}")
        node = field(node, "object")
    return calls if code_of(node) == "$this" else []
