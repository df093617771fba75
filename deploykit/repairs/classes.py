"""Keeps the old name of a class that was renamed or moved."""

import re

from deploykit.audit.classes.code import ClassFacts
from deploykit.audit.payloads.problems import short
from deploykit.audit.shims import mark
from deploykit.php.source import Source
from deploykit.repairs import successors
from deploykit.repairs.classfile import ClassFile, child
from deploykit.repairs.context import RepairContext
from deploykit.repairs.draft import CannotRepair, as_text, is_vendor

BOOTSTRAP = "bootstrap/app.php"
_PREAMBLE = ("php_tag", "comment", "declare_statement", "namespace_use_declaration")


def keep_old_name(name: str, context: RepairContext) -> str:
    successor = successors.of_class(name, context)
    new, old = context.candidate.code.find(successor.name), context.live.code.find(name)
    if new is None or new.file is None:
        raise CannotRepair(f"{successor.name} cannot be loaded.")
    if new.vendor and any(
        it.visibility == "private" and it.owner == new.name for it in new.properties
    ):
        raise CannotRepair("An alias would lose its private properties.")
    path = old.file if old else None
    if path and mark(name).encode() in context.draft.files.get(path, b""):
        if name not in context.candidate.files.classes():
            raise CannotRepair  # the audit has yet to see it
        del context.draft.files[path]
        path = None  # the autoloader does not look there
    if path and _can_hold_a_shim(path, name, new, context):
        how = _in_its_file(name, new, path, context)
    else:
        how = _at_boot(name, new, context)
    return f"{name} is now {new.name} ({successor.because}). The old name stays, as {how}."


def _can_hold_a_shim(path: str, name: str, new: ClassFacts, context: RepairContext) -> bool:
    """Laravel would take a file among the listeners or commands for one more of them."""
    discovered = re.search(r"/(Listeners|Commands)/", path)
    taken = context.draft.get(path) is not None or path.lower() == (new.file or "").lower()
    return path.endswith(f"/{short(name)}.php") and not (is_vendor(path) or discovered or taken)


def _in_its_file(name: str, new: ClassFacts, path: str, context: RepairContext) -> str:
    [model] = context.candidate.files.sources([new.file or ""])
    namespace, _, old = name.rpartition("\\")
    target = short(new.name) if new.name.rpartition("\\")[0] == namespace else f"\\{new.name}"
    head = ["<?php"]
    head += ["declare(strict_types=1);"] if re.search(rb"strict_types\s*=\s*1", model) else []
    head += [f"namespace {namespace};"] if namespace else []
    if _is_locked_by_name(new, model) and not (new.vendor or _is_known_by(name, new, context)):
        file = ClassFile.of(new, context.draft)
        file.drop(child(file.node, "final_modifier"))
        body = f"{'readonly ' * new.readonly}class {old} extends {target} {{}}"
        how = "a subclass, because its locks in the cache hold that name"
    else:
        kind = "enum" if new.kind == "enum" else "class"
        alias = f"class_alias({target}::class, {old}::class);"
        loading = f"class_exists({target}::class);" if _is_known_by(name, new, context) else alias
        body = (
            f"{loading}\n\n"
            "// Never runs: an optimized Composer classmap lists only files that declare a class.\n"
            f"if (false) {{\n    {kind} {old} {{}}\n}}"
        )
        how = "an alias"
    text = "\n\n".join([*head, f"// {mark(name)}\n{body}\n"])
    context.draft.create(path, text, like=model)
    return how


def _is_known_by(name: str, new: ClassFacts, context: RepairContext) -> bool:
    """Once it is loaded: it has an alias in its own file, or only its letter case has changed."""
    [source] = context.candidate.files.sources([new.file or ""])
    aliased = re.search(rf"class_alias\([^;]*\b{re.escape(short(name))}\b", as_text(source))
    return bool(aliased) or name.lower() == new.name.lower()


def _is_locked_by_name(facts: ClassFacts, source: bytes) -> bool:
    """Under an alias get_class() gives the new name, and the worker would miss the lock."""
    debounced = b"debounce" in source.lower() or facts.method("debounceId")
    return bool(debounced) or facts.is_a("Illuminate\\Contracts\\Queue\\ShouldBeUnique")


def _at_boot(name: str, new: ClassFacts, context: RepairContext) -> str:
    text = context.draft.own(BOOTSTRAP)
    if mark(name).encode() in text:
        raise CannotRepair
    if _is_known_by(name, new, context):
        line = f"class_exists(\\{new.name}::class);"
    else:
        line = f"class_exists(\\{name}::class, false)\n"
        line += f"    || class_alias(\\{new.name}::class, \\{name}::class);"
    statements = Source(text).root.named_children
    first = next((it for it in statements if it.type not in _PREAMBLE), None)
    while first and first.prev_sibling and first.prev_sibling.type == "comment":
        first = first.prev_sibling
    if first is None:
        raise CannotRepair
    context.draft.splice(
        BOOTSTRAP, first.start_byte, first.start_byte, f"// {mark(name)}\n{line}\n\n"
    )
    return f"an alias in {BOOTSTRAP}"
