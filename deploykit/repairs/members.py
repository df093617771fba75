"""Keeps the old name of a method, a parameter or an enum case."""

import re

from deploykit.audit.classes.code import ClassFacts, Method
from deploykit.audit.payloads.problems import short
from deploykit.audit.shims import mark
from deploykit.repairs import successors
from deploykit.repairs.casenames import reader_of
from deploykit.repairs.classfile import ClassFile, child, code_of, field, name_of
from deploykit.repairs.context import RepairContext
from deploykit.repairs.draft import CannotRepair

_RUN = ("Illuminate\\Contracts\\Queue\\ShouldQueue", "Illuminate\\Console\\Command")
# No payload spells these, so new jobs need them as much as old ones.
_CONVENTIONS = re.compile(r"handle|__invoke|send|broadcastOn|to[A-Z]\w*")


def keep_method(name: str, called: str, context: RepairContext) -> str:
    """`called` is how waiting jobs spell it, which for a model may be a scope or an attribute."""
    before, after = context.both(name)
    word = called.replace("_", "")
    spellings = (
        [called, word, f"scope{called}", f"get{word}Attribute"] if before.model else [called]
    )
    old = next(filter(None, map(before.method, spellings)), None)
    if old is None or old.vendor:
        raise CannotRepair
    if hidden := after.method(old.name):
        return _make_public(hidden, after, context)
    successor = successors.of_method(old, before, after, context)
    new = after.method(successor.name)
    assert new is not None
    file = _declaring(new, after, context)
    node = file.method(new.name)
    if node is None or file.method(old.name):
        raise CannotRepair
    if _is_injected(old, after, context):
        parameters = code_of(field(node, "parameters"))
        arguments = ", ".join(f"{'...' * it.variadic}${it.name}" for it in new.parameters)
    else:
        _require_same_parameters(old, new, after, context)
        # With a typed parameter, Laravel would discover it as one more listener.
        parameters, arguments = (
            ("(...$arguments)", "...$arguments") if old.parameters else ("()", "")
        )
    lasting = _CONVENTIONS.fullmatch(old.name) and not _listens(after, context)
    subject = f"{name}::{old.name}()"
    comment = f"// The worker calls {old.name}()." if lasting else f"// {mark(subject)}"
    returns = code_of(node.child_by_field_name("return_type"))
    call = f"{'static::' if new.static else '$this->'}{new.name}({arguments});"
    file.add_method(
        f"{comment}\n{old.visibility} {'static ' * old.static}function {old.name}{parameters}"
        f"{': ' + returns if returns else ''}\n"
        f"{{\n    {'' if returns in ('void', 'never') else 'return '}{call}\n}}"
    )
    return (
        f"{short(name)}::{old.name}() is now {new.name}() ({successor.because}). "
        "The old name stays, and calls it."
    )


def keep_parameters(name: str, called: str, context: RepairContext) -> str:
    """For a queued closure that passes its arguments by name."""
    before, after = context.both(name)
    old, new = before.method(called), after.method(called)
    if old is None or new is None or new.vendor or len(old.parameters) != len(new.parameters):
        raise CannotRepair
    pairs = list(zip(old.parameters, new.parameters, strict=True))
    former = {now.name: was.name for was, now in pairs if was.name != now.name}
    if not former or any(was.type != now.type for was, now in pairs):
        raise CannotRepair
    if context.candidate.files.lines(rf"(^|[(,])\s*({'|'.join(former)})\s*:(?!:)"):
        raise CannotRepair(f"Other code may pass the new names to {short(name)}::{called}().")
    file = _declaring(new, after, context)
    for now, was in former.items():
        node = file.method(new.name)
        assert node is not None
        [parameter] = (it for it in field(node, "parameters").children if name_of(it) == f"${now}")
        is_plain = parameter.type == "simple_parameter" and "&" not in code_of(parameter)
        if not is_plain or re.search(rf"\${was}\b", code_of(node)):
            raise CannotRepair
        file.start_with(node, f"${now} = ${was}; // {mark(f'{name}::{new.name}()')}")
        file.replace(field(parameter, "name"), f"${was}")
    names = ", ".join(f"${was}" for was in former.values())
    return f"{short(name)}::{new.name}() takes {names} by that name again."


def keep_relation(path: str, file: str | None, context: RepairContext) -> str:
    """`file` is that of the model at which the path breaks off."""
    was, now = context.live.files.classes(), context.candidate.files.classes()
    for name in (it for it in was if now.get(it, file) == file):  # it may have been renamed too
        before, after = context.live.code.find(name), context.candidate.code.find(name)
        if before and after and after.file == file:
            for step in path.partition(":")[0].split("."):
                if before.method(step) and not after.method(step):
                    return keep_method(name, step, context)
    raise CannotRepair


def keep_case(name: str, case: str, context: RepairContext) -> str:
    before, after = context.both(name)
    if case not in before.cases or case in after.cases:
        raise CannotRepair
    file, successor = (
        ClassFile.of(after, context.draft),
        successors.of_case(case, before, after, context),
    )
    for constant in file.body.children:
        if constant.type == "const_declaration" and re.search(rf"\b{case}\s*=", code_of(constant)):
            file.replace(constant, "")
            break
    if successor:
        # Two cases would be two values to `===` and `match`, and cannot share a backing value.
        node = file.member(successor.name)
        if node is None:
            raise CannotRepair
        file.replace(field(node, "name"), case)
        file.add_field(
            f"// Queued jobs name the case, so it keeps its old name until [renames] changes it.\n"
            f"public const {successor.name} = self::{case};"
        )
        reader = reader_of("name", after, context) if context.wishes.prefer_renames else None
        return (
            f"{short(name)}::{case} is now {successor.name} ({successor.because}). The case takes "
            f"its old name again, which ->name gives, and {successor.name} is a constant for it."
        ) + (f" [renames] would change ->name, which {reader} may read." if reader else "")
    _require_no_lost_branch(name, case, context)
    value = successors.case_values(before, context.live).get(case)
    if value in successors.case_values(after, context.candidate).values():
        raise CannotRepair(f"Another case has taken the value of {short(name)}::{case}.")
    file.add_field(f"// {mark(f'{name}::{case}')}\ncase {case}{f' = {value}' if value else ''};")
    return f"{short(name)} has the case {case} again."


def _require_no_lost_branch(name: str, case: str, context: RepairContext) -> None:
    """With the case back but its `match` arm gone, the job would still fail."""
    spelled = rf"\b({re.escape(short(name))}|self|static)::{re.escape(case)}\b"
    branch = rf"(case\s+|[=!]==?\s*)[\w\\]*{spelled}|{spelled}\s*([=!]=|(,[\w\\:,\s]*)?=>)"
    if len(context.live.files.lines(branch)) > len(context.candidate.files.lines(branch)):
        raise CannotRepair(
            f"The code that dealt with {short(name)}::{case} is gone too, so the case alone would "
            f"not do. If it was renamed, pass --rename '{name}::{case}=NewName'."
        )


def _listens(facts: ClassFacts, context: RepairContext) -> bool:
    return facts.name in context.live.code.app().listeners or "\\Listeners\\" in facts.name


def _is_injected(old: Method, facts: ClassFacts, context: RepairContext) -> bool:
    """A job's or a command's own handler, whose parameters the container fills."""
    runs_itself = "Illuminate\\Bus\\Queueable" in facts.traits or any(map(facts.is_a, _RUN))
    return old.name in ("handle", "__invoke") and runs_itself and not _listens(facts, context)


def _require_same_parameters(
    old: Method, new: Method, facts: ClassFacts, context: RepairContext
) -> None:
    """The audit cannot see through `...$arguments`."""
    for was, now in zip(old.parameters, new.parameters, strict=False):
        alias = context.candidate.code.find(was.service) if was.service else None
        if now.type not in (None, "mixed", was.type, alias.name if alias else None):
            raise CannotRepair(f"{short(facts.name)}::{new.name}() takes other arguments.")
    if new.required > len(old.parameters):
        raise CannotRepair(f"{short(facts.name)}::{new.name}() needs more arguments.")


def _make_public(method: Method, facts: ClassFacts, context: RepairContext) -> str:
    file = _declaring(method, facts, context)
    modifier = child(file.method(method.name), "visibility_modifier")
    if modifier is None or method.visibility == "public":
        raise CannotRepair
    file.replace(modifier, "public")
    return f"{short(facts.name)}::{method.name}() is public again."


def _declaring(method: Method, facts: ClassFacts, context: RepairContext) -> ClassFile:
    holders = filter(None, map(context.candidate.code.find, [method.owner, *facts.traits]))
    for holder in (it for it in holders if it.file == method.file):
        file = ClassFile.of(holder, context.draft)
        if (node := file.method(method.name)) and name_of(node) == method.name:
            return file
    raise CannotRepair
