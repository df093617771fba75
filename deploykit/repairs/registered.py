"""Keeps an old name that Laravel looks up: an Artisan command, a view, a morph alias."""

import re

from deploykit.audit.classes.code import CommandFacts
from deploykit.audit.shims import mark
from deploykit.repairs import successors
from deploykit.repairs.classfile import ClassFile, code_of
from deploykit.repairs.context import RepairContext
from deploykit.repairs.draft import CannotRepair
from deploykit.repairs.likeness import leaders, text_likeness
from deploykit.repairs.literals import literal

_PLAIN = r"[\w:.-]+"  # these names come from payloads, and go into code and paths


def keep_command(name: str, context: RepairContext) -> str:
    old = context.live.code.command(name)
    if not (isinstance(old, CommandFacts) and old.handler and re.fullmatch(_PLAIN, name)):
        raise CannotRepair
    facts = context.candidate.code.find(old.handler)
    facts = facts or context.candidate.code.find(successors.of_class(old.handler, context).name)
    if facts is None:
        raise CannotRepair
    file = ClassFile.of(facts, context.draft)
    aliases = file.member("$aliases")
    listed = aliases.child_by_field_name("default_value") if aliases else None
    if listed and code_of(listed).startswith("["):
        comma = ", " if listed.named_children else ""
        file.insert(listed.start_byte + 1, f"/* {mark(name)} */ '{name}'{comma}")
    else:
        file.add_field(f"// {mark(name)}\nprotected $aliases = ['{name}'];")
    return f"{file.name} answers to {name} again, as an alias."


def keep_view(mailable: str, view: str, context: RepairContext) -> str:
    _, after = context.both(mailable)
    old, path = context.live.code.view(view), f"resources/views/{view.replace('.', '/')}.blade.php"
    if old is None or not re.fullmatch(r"[\w-]+(\.[\w-]+)*", view) or context.draft.get(path):
        raise CannotRepair
    code = b"".join(context.candidate.files.sources(after.own_files()))
    named = {it.decode() for it in re.findall(rb"""['"]([\w.-]+)['"]""", code)}
    added = {it: context.candidate.code.view(it) for it in named if not context.live.code.view(it)}
    scores = {it: text_likeness(old, text) for it, text in added.items() if text}
    match leaders({it: score for it, score in scores.items() if score >= successors.ALIKE}):
        case [new]:
            text = f"{{{{-- {mark(view)} --}}}}\n@include('{new}')\n"
            context.draft.create(path, text, like=old)
            return f"The view '{view}' is now '{new}'. The old name stays, and includes it."
    raise CannotRepair


def keep_morph_alias(alias: str, context: RepairContext) -> str:
    """After the new alias, because Laravel writes the first one that a model has."""
    model = context.live.code.app().morph_map[alias]
    if context.candidate.code.find(model) is None:
        model = successors.of_class(model, context).name
    current = [it for it, name in context.candidate.code.app().morph_map.items() if name == model]
    if not current or not re.fullmatch(_PLAIN, alias):
        raise CannotRepair
    entry = rf"""['"]{re.escape(current[-1])}['"]\s*=>\s*([\w\\]+::class)"""
    mapping = {path for path, _ in context.candidate.files.lines(r"(?i)morphMap\(")}
    for path in mapping.intersection(path for path, _ in context.candidate.files.lines(entry)):
        if found := re.search(entry.encode(), context.draft.own(path)):
            again = f", /* {mark(alias)} */ {literal(alias.encode())} => {found[1].decode()}"
            context.draft.splice(path, found.end(), found.end(), again)
            return f"The morph alias '{alias}' is now '{current[0]}'. The old one stays as well."
    raise CannotRepair
