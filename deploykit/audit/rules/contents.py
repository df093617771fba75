"""Rules for values that PHP restores without complaint, but that the code can no longer use."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product

from msgspec.structs import replace

from deploykit.audit.analysis import blade, views
from deploykit.audit.analysis.demands import Demands
from deploykit.audit.analysis.entries import MAILABLE, entry_points
from deploykit.audit.analysis.origins import BAGS, EACH, CodeSite, Demand, Origin
from deploykit.audit.analysis.renamed_keys import RenamedKeys
from deploykit.audit.analysis.statements import classes_in
from deploykit.audit.classes.code import Code
from deploykit.audit.classes.restoring import Restored
from deploykit.audit.payloads import shapes
from deploykit.audit.payloads.parsing import MODEL_IDENTIFIER, entries_of, items_of
from deploykit.audit.payloads.problems import UNTIL_RUN, Problem, ValueTest, short
from deploykit.audit.payloads.shapes import Held, an_object
from deploykit.audit.rules.context import RuleContext
from deploykit.audit.rules.reading import through
from deploykit.audit.rules.references import missing_member
from deploykit.audit.rules.types import admits
from deploykit.findings import Severity
from deploykit.php.types import SCALARS, type_of
from deploykit.php.unserialize import EnumCase, Object, Value, text

_LARAVELS_ARRAYS = {"middleware", "chained", "chainCatchCallbacks"}


def changed_contents(context: RuleContext) -> Iterator[Problem]:
    """Only what the live release did not take for granted, and only for a job that lacks it."""
    if context.live is None or not _is_worth_reading(context, context.live):
        return
    instances = context.parts(shapes.Instance)
    new = _demands(context, context.code, map(context.after, instances))
    if not new.standing():
        return
    earlier = _demands(context, context.live, map(context.before, instances))
    demands, old = new.standing(earlier), earlier.standing()
    renames = RenamedKeys(demands, old, hidden=new.handed_on - earlier.handed_on)
    for demand, site in demands.items():
        replaced = renames.lost_fallbacks(demand)
        if not replaced and any(_implies(other, demand) for other in old):
            continue
        replaced |= renames.used_alike(demand)
        loops = _loop_tests(demand, new)
        if loops is None or not (demand.firm or replaced or _was_there(demand, site, context.live)):
            continue
        for _, key, held in new.slots(demand.origin):
            if key is None or held is None or held.type == "null":
                continue  # a middleware may fill it, and the rules for properties judge the rest
            if test := _test(demand, replaced, held, old, context.code):
                when = ValueTest(demand.origin.name, key, held.type, test, loops)
                problem = _with_former_keys(_problem(demand), demand, renames)
                yield replace(problem, place=site.place, certain=demand.firm, when=when)


def _problem(demand: Demand) -> Problem:
    if demand.kind == "method":
        method, owner = demand.wanted
        return missing_member(method, owner, f"{short(owner)}::{method} is gone")
    return Problem(
        "changed-contents",
        Severity.BREAKS if demand.firm else Severity.CHANGES,
        demand.origin.name,
        f"The code now expects {_described(demand)}, which is not so in waiting jobs.",
        f"Let it take the old form of ${demand.origin.field} as well {UNTIL_RUN}.",
        property=demand.origin.field,
        subject=_described(demand),
        array_key=demand.wanted[0] if demand.kind == "key" and not demand.arrow else None,
    )


def stale_casts(instance: shapes.Instance, context: RuleContext) -> Iterator[Problem]:
    """A model in an array, or in a class without SerializesModels, is not fetched again."""
    for attribute in context.stale_casts(instance):
        if read := context.trace().strongest(instance.name, attribute):
            problem = Problem(
                "changed-contents",
                Severity.CHANGES,
                instance.name,
                f"Waiting jobs hold {short(instance.name)} whole, with its old $casts, "
                f"so '{attribute}' would not be cast as the code expects.",
                "Declare that cast in a casts() method, which applies to such jobs too.",
                property=attribute,
            )
            # A model's __get() makes every read of an attribute look doubtful.
            yield through(read._replace(path=read.path._replace(vague=False)), problem)


def _is_worth_reading(context: RuleContext, live: Code) -> bool:
    """Reading code is slow, so it takes a changed class, or a value whose form no type declares."""
    if live is context.code or context.parts(shapes.MadeUp):
        return False
    instances = context.parts(shapes.Instance)
    mail = {part.name for part in context.parts(shapes.Mail)}
    named = (shapes.Instance, shapes.Handler, shapes.Case, shapes.Call)
    for name in sorted({part.name for part in context.shape if isinstance(part, named)}):
        before, after = live.find(name), context.code.find(name)
        if before is None or after is None or after.vendor or after.model:
            continue
        files = before.own_files()
        if [before.digests[it] for it in files] != [after.digests[it] for it in after.own_files()]:
            return True
        # These were fetched ahead, and once opened they serve the candidate too.
        sources = [live.source(before, file).text for file in files]
        if any(b"::from(" in source for source in sources):
            return True
        fields = [pair for one in instances if one.name == name for pair in one.fields]
        untyped = {it.key for it in after.properties if not it.type and it.owner == name}
        if name in mail and any(held.type in SCALARS and key in untyped for key, held in fields):
            return True  # only its view says what that has to be
        if any(held.type == "array" and key not in _LARAVELS_ARRAYS for key, held in fields):
            return True
        if any(BAGS & classes_in(held) for _, held in fields):
            return True
    return False


def _demands(context: RuleContext, code: Code, restored: Iterable[Restored | None]) -> Demands:
    """Of the methods that the worker calls."""
    demands = Demands(code, filter(None, restored))
    shape = context.shape_on(code)
    demands.carried = {Origin(it.carrier, it.field) for it in shape if isinstance(it, shapes.Call)}
    for mail in (it for it in shape if isinstance(it, shapes.Mail)):
        _of_views(mail, demands)
    for this, method, given in entry_points(shape, code):
        demands.call(this, method, given)
    return demands


def _of_views(mail: shapes.Mail, demands: Demands) -> None:
    code = demands.code
    if (facts := code.find(mail.name)) is None:
        return
    named, computed = views.views_of(facts, code)
    names = named or set(mail.views)
    public = (it for it in facts.properties if it.visibility == "public" and not it.static)
    variables = [it.name for it in public if it.owner != MAILABLE]
    for name in sorted(names):
        if view := blade.as_method(name, variables, code):
            demands.render(facts, view, firm=len(names) == 1 and not computed)


def _loop_tests(demand: Demand, demands: Demands) -> tuple[ValueTest, ...] | None:
    """Whether a job has items for each loop around it. None if no job of this shape has."""
    tests = []
    for origin in sorted(demand.loops, key=str):
        slots = list(demands.slots(origin))
        defaults = (slot.property.default_value for slot in slots if slot.key is None)
        if not slots or any(_has_items(origin, default) for default in defaults):
            continue
        key = next((slot.key for slot in slots if slot.key), None)
        if key is None:
            return None
        tests.append(ValueTest(origin.name, key, "array", partial(_has_items, origin)))
    return tuple(tests)


def _has_items(origin: Origin, value: Value) -> bool:
    """An object that cannot be looked into is taken to have some."""
    lists = (
        it.fields.get(b"id") if isinstance(it, Object) and it.name == MODEL_IDENTIFIER else it
        for it in values_at(value, origin.steps)
    )
    return any(it and items_of(it) != {} for it in lists)


def _implies(old: Demand, new: Demand) -> bool:
    """Whether a job that met the old demand meets the new one."""
    same = (old.origin, old.kind, old.arrow) == (new.origin, new.kind, new.arrow)
    same &= old.loops <= new.loops or not new.firm
    return same and old.firm >= new.firm and set(old.wanted) <= set(new.wanted)


def _was_there(demand: Demand, site: CodeSite, live: Code) -> bool:
    """A method that has been removed, and that the code does not know may be absent."""
    if demand.kind != "method" or re.search(rb"method_exists|instanceof", site.function.tokens):
        return False
    facts = live.find(demand.wanted[1])
    return bool(facts and facts.method(demand.wanted[0]))


def _with_former_keys(problem: Problem, demand: Demand, renames: RenamedKeys) -> Problem:
    """For a repair, past which the audit cannot see what is asked of the value."""
    origin, wanted, new, old = demand.origin, demand.wanted, renames.new, renames.old
    if demand.kind == "names":
        was = {name for it in old if it[:2] == demand[:2] for name in it.wanted}
        gone, come = was.difference(wanted), set(wanted) - was
        fits = _asked(origin, come, new) <= _asked(origin, gone, old)
        return replace(problem, dropped_keys=tuple(sorted(gone)) if fits else ())
    if demand.kind != "key":
        return problem
    asked = _asked(origin, wanted, new)
    dropped = {key for key in renames.dropped(origin) if asked <= _asked(origin, [key], old)}
    same = sorted(dropped & renames.used_the_same(demand))
    former = same[0] if len(same) == 1 else None
    return replace(problem, dropped_keys=tuple(sorted(dropped)), former_key=former)


def _asked(array: Origin, keys: Iterable[str], demands: Iterable[Demand]) -> set[object]:
    """Of the values at these keys and of those in them, other than to be scalars."""
    asked: set[object] = set()
    for key, it in product(keys, demands):
        if it.firm and it[:3] == (array, "key", (key,)):
            asked.add("to be there")
        elif array.then(key).leads_to(it.origin) and not (
            it.kind == "type" and "string" in _forms(it)
        ):
            below = it.origin.steps[len(array.steps) + 1 :]
            asked.update((below, it.kind, it.wanted, firm) for firm in (False, it.firm))
    return asked


def _described(demand: Demand) -> str:
    """In words that quote only the code."""
    origin, kind, wanted = demand[:3]
    steps = "".join("[*]" if step is EACH else f"['{step}']" for step in origin.steps)
    what = {
        "key": f"to have the key '{'|'.join(wanted)}'",
        "type": f"to be {' or '.join(map(short, wanted))}",
        "names": f"to have no key but the parameters that it is spread over ({', '.join(wanted)})",
        "argument": f"to fill the parameter ${''.join(wanted[:1])}",
        "choice": f"to be one of {', '.join(wanted)}",
    }[kind]
    return f"${origin.field}{steps} {what}"


def _test(
    demand: Demand, replaced: set[str], held: Held, old: Iterable[Demand], code: Code
) -> Callable[[Value], bool] | None:
    """Whether a value of the property falls short. None if no value of this shape can."""
    origin, kind, wanted = demand[:3]
    declared = "ArrayAccess" if kind == "key" else "|".join(wanted)
    refused = {
        name
        for name in classes_in(held) - {MODEL_IDENTIFIER}
        if (kind == "key" and not demand.arrow)
        or (kind == "type" and "string" not in wanted)  # which may convert it
        if not admits(declared, an_object(name), origin.name, code)
    }

    refused |= set(wanted[1:]) if kind == "method" else set()

    def falls_short(value: Value) -> bool:
        entries = entries_of(value)
        if replaced and not (entries and entries.keys() & map(_key, replaced)):
            return False
        name = value.name if isinstance(value, Object) else None
        if kind == "key" and entries is not None and name not in refused:
            return _key(wanted[0]) not in entries and wanted[0].encode() not in entries
        if isinstance(value, Object | EnumCase):
            return (value.name if isinstance(value, Object) else value.enum) in refused
        if kind == "key":
            return not demand.arrow
        if kind == "names":
            keys = value if isinstance(value, dict) else ()
            return any(isinstance(key, bytes) and text(key) not in wanted for key in keys)
        if kind == "argument":
            if not isinstance(value, dict) or _key(wanted[0]) in value:
                return False
            return sum(isinstance(key, int) for key in value) <= int(wanted[1])
        if kind == "choice":
            return isinstance(value, bytes | int) and _written(value) not in wanted
        return kind == "type" and not _takes(wanted, type_of(value))

    # Where the shape alone tells, jobs need not be looked at one by one.
    fits = held.name not in refused if held.name else _takes(wanted, held.type)
    if kind == "type" and not origin.steps and fits:
        return None
    # Nor where the live release already fails on whatever else is refused.
    earlier = (it for it in old if it.firm and it.origin == origin and it.loops <= demand.loops)
    earlier = (it for it in earlier if it.kind in ("key", "type"))
    if kind == "type" and not refused and any(_forms(it) <= _forms(demand) for it in earlier):
        return None
    return lambda value: any(map(falls_short, values_at(value, origin.steps)))


def _forms(demand: Demand) -> set[str]:
    """What may meet it, other than objects. 'string' stands for any scalar."""
    types = demand.wanted if demand.kind != "key" else ("object" if demand.arrow else "array",)
    return {form for form in ("array", "null", "string") if _takes(types, form)}


def _takes(types: tuple[str, ...], held: str) -> bool:
    like = {"array": {"array", "iterable", "callable"}, "null": {"null"}}
    return not {"mixed", *like.get(held, SCALARS | {"true", "false", "callable"})}.isdisjoint(types)


def values_at(value: Value, steps: tuple[str | None, ...]) -> list[Value]:
    values = [value]
    for step in steps:
        arrays = [entries_of(it) or {} for it in values]
        if step is EACH:
            values = [item for array in arrays for item in array.values()]
        else:
            values = [array[_key(step)] for array in arrays if _key(step) in array]
    return values


def _key(written: str) -> bytes | int:
    """PHP stores '7' as 7."""
    return int(written) if re.fullmatch(r"0|-?[1-9][0-9]{0,18}", written) else written.encode()


def _written(value: bytes | int) -> str:
    return text(value) if isinstance(value, bytes) else str(value)
