"""Which repair to try for a finding."""

from collections.abc import Callable, Iterator
from functools import partial

from deploykit.audit.classes.code import NotYetKnown
from deploykit.findings import Finding
from deploykit.repairs import (
    array_keys,
    backing,
    classes,
    defaults,
    kept,
    keys,
    lines,
    members,
    moved,
    registered,
    spreads,
    widening,
)
from deploykit.repairs.context import RepairContext
from deploykit.repairs.draft import CannotRepair
from deploykit.repairs.successors import most_telling

Attempt = Callable[[RepairContext], str]

_WITHOUT_DEFAULT = ("unset-property", "added-property", "changed-default", "renamed-property")
_WITHOUT_A_PLACE = ("unwritable-property", "unreadable-property")


def repair(finding: Finding, context: RepairContext) -> str | CannotRepair:
    """Changes the draft and says how, or leaves it as it was."""
    reasons, files = list[CannotRepair](), dict(context.draft.files)
    for attempt in _attempts(finding, context):
        try:
            return attempt(context)
        except (CannotRepair, NotYetKnown) as reason:
            context.draft.files = dict(files)
            if isinstance(reason, NotYetKnown):
                raise
            reasons.append(reason)
    return most_telling(reasons)


def _attempts(finding: Finding, context: RepairContext) -> Iterator[Attempt]:
    name, rule, subject = finding.class_name or "", finding.rule, finding.subject

    def either(shim: Attempt, line: Attempt) -> list[Attempt]:
        return [line, shim] if context.wishes.prefer_renames else [shim, line]

    was, now = (release.code.app().morph_map for release in (context.live, context.candidate))
    if rule == "missing-class" and name in was and name not in now:
        yield partial(registered.keep_morph_alias, name)
    elif lost := _lost_class(finding, context):
        yield from either(partial(classes.keep_old_name, lost), partial(lines.rename_class, lost))
    if rule in (*keys.MISPLACED, *_WITHOUT_A_PLACE):
        yield from either(
            partial(keys.take_former_keys, name), partial(lines.rename_properties, name)
        )
    if rule in _WITHOUT_DEFAULT and finding.property in ("view", "viewData"):
        yield partial(moved.repeat_moved_calls, finding)
    if rule in _WITHOUT_DEFAULT:
        yield partial(moved.repeat_moved_assignments, name, finding.property or "")
        yield partial(defaults.declare_default, name, finding.property or "")
    if rule in _WITHOUT_A_PLACE:
        yield partial(kept.declare_again, name, finding.property or "")
    if rule == "unreadable-property":
        yield partial(kept.show_again, name, finding.property or "")
    if rule == "changed-type":
        yield partial(keys.convert_scalars, name, finding.property or "")
        yield partial(widening.take_any_type, name, finding.property or "")
    if rule == "changed-contents":
        yield partial(array_keys.read_old_keys, name, finding.property or "")
        yield partial(spreads.rename_keys, finding)
        yield partial(backing.read_old_values, name, finding.property or "")
    if rule == "unrestorable-class":
        yield partial(kept.make_concrete, name)
    if rule == "lost-queue-trait":
        yield partial(kept.use_traits_again, name)
    if rule == "removed-enum-case":
        yield from either(
            partial(members.keep_case, name, subject), partial(lines.rename_case, name, subject)
        )
    if rule in ("missing-handler", "missing-member"):
        yield partial(members.keep_method, name, subject)
    if rule == "missing-member":
        yield partial(members.keep_case, name, subject)
        yield partial(members.keep_parameters, name, subject)
    if rule == "missing-relation":
        yield partial(members.keep_relation, subject, finding.file)
    if rule == "changed-model-lookup":
        yield _leave_rows_alone
    if rule == "missing-command":
        yield partial(registered.keep_command, name)
    if rule == "missing-view":
        yield partial(registered.keep_view, name, subject)


def _leave_rows_alone(_: RepairContext) -> str:
    raise CannotRepair(
        "`deploykit fix` has no repair for a model's new key, table or look-up, since only you "
        "know which rows the old ids stand for."
    )


def _lost_class(finding: Finding, context: RepairContext) -> str | None:
    """A stale classmap makes a missing class unloadable, and a closure may ask for one."""
    name = finding.class_name or ""
    if finding.rule == "missing-class":
        name = finding.subject or name
        return context.candidate.code.app().morph_map.get(name, name)
    if finding.rule not in ("unloadable-class", "unresolvable-dependency"):
        return None
    was, now = (release.files.classes() for release in (context.live, context.candidate))
    return name if name in was and name not in now and was[name] not in now.values() else None
