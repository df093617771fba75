"""Makes again, for waiting mail, the calls that moved from build() to the constructor."""

import re

from tree_sitter import Node

from deploykit.audit.problems import short
from deploykit.audit.shims import LACKING, comment_on
from deploykit.findings import Finding
from deploykit.repairs.classfile import ClassFile, code_of, declaration, field, methods, name_of
from deploykit.repairs.draft import CannotRepair
from deploykit.repairs.workshop import Workshop

_PROPERTY_SET_BY = {"view": "view", "markdown": "markdown", "text": "textView"}


def repeat_moved_calls(finding: Finding, shop: Workshop) -> str:
    """Only if the constructor makes every call that build() lost, so that nothing is left out."""
    name = finding.class_name or ""
    before, after = shop.both(name)
    if before.file is None or shop.has_subclasses(after):
        raise CannotRepair
    file = ClassFile.of(after, shop.draft)
    old = declaration(shop.live.files.sources([before.file])[0], name)
    was = next((it for it in methods(old) if name_of(it) == "build"), None) if old else None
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
    """Those on $this outside any branch, by a spelling in which `$this->id` is `$id`."""
    calls = (call for it in _statements(method) for call in _chain(it))
    return {re.sub(r"\s+|(?<=\$)this->", "", call): call for call in calls}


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
