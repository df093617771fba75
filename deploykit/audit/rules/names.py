"""Rules for strings that name code: a class with a list of arguments, a method or a view."""

from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from deploykit.audit.analysis.binding import GIVEN, action_method, bound
from deploykit.audit.analysis.carried import as_part
from deploykit.audit.analysis.origins import Origin
from deploykit.audit.classes.code import Code, Method
from deploykit.audit.payloads.problems import UNTIL_RUN, Place, Problem, ValueTest, short
from deploykit.audit.payloads.shapes import Call, Instance, MadeUp
from deploykit.audit.rules.classes import absent
from deploykit.audit.rules.container import injection, why_not_made
from deploykit.audit.rules.contents import values_at
from deploykit.audit.rules.context import RuleContext
from deploykit.audit.rules.handlers import (
    argument_fits,
    buildable,
    changed_signature,
    missing_handler,
)
from deploykit.audit.rules.types import fetched
from deploykit.findings import Severity
from deploykit.php.unserialize import Value, unmangle


def carried_call(call: Call, context: RuleContext) -> Iterator[Problem]:
    if MadeUp() in context.shape:  # of an action, whose wrapper is not known
        yield from buildable(call.name, context)
        facts = context.code.find(call.name)
        call = replace(call, method=(facts and action_method(facts)) or call.method)
    for problem in _unfit(call, context):
        yield replace(problem, certain=problem.certain and call.sure)


def stored_names(context: RuleContext) -> Iterator[Problem]:
    context.shape_on(context.code)  # raises if the shape is not yet whole
    naming, live = context.naming(context.code), context.live
    for name, sure in naming.made.items():
        yield from (replace(it, certain=it.certain and sure) for it in buildable(name, context))
    if live is None or live is context.code:
        return
    yield from _no_longer_called(context, live)
    for call in naming.calls:
        if isinstance(call.method, Origin):
            for method in _changed_methods(call.target, context.code, live):
                part = as_part(call, method.name, context.shape)
                for when in _holding(call.method, method.name, bytes.lower, context):
                    yield from (replace(it, when=when) for it in _unfit(part, context))
    for origin, place in naming.views.items():
        for view in sorted(set(live.views()) - set(context.code.views())):
            for when in _holding(origin, view, lambda it: it.replace(b"/", b"."), context):
                yield _missing_view(origin, view, place, when)


def _unfit(call: Call, context: RuleContext) -> Iterator[Problem]:
    code = context.code
    facts = code.find(call.name)
    if facts is None:
        yield from filter(None, [absent(call.name, context)])
        return
    method = facts.method(call.method)
    was = context.live.find(call.name) if context.live else None
    earlier = was.method(call.method) if was else None
    is_hidden = method and earlier and earlier.visibility == "public" != method.visibility
    if method is None or is_hidden:
        if not (call.method == "__construct" or facts.method("__call")):
            yield missing_handler(call.name, facts, call.method)
    elif call.arguments is not None:
        yield from _unfit_arguments(call, method, code)
        yield from _moved(call, method, earlier) if earlier else ()


def _unfit_arguments(call: Call, method: Method, code: Code) -> Iterator[Problem]:
    arguments = bound(call, method)
    wrong = partial(changed_signature, call.name, method, Severity.BREAKS)
    for at, argument in enumerate(arguments):
        parameter = method.parameters[min(at, len(method.parameters) - 1)]
        if argument is None and not parameter.optional:
            yield wrong(f"needs ${parameter.name}, which waiting jobs lack", parameter.name)
        elif argument is GIVEN and call.injects and why_not_made(parameter.service or "", code):
            place = Place(method.file, method.line)
            yield from injection(call.name, [parameter], f"{method.name}()", place, code)
        elif argument:
            held = fetched(argument[1], parameter.type or "mixed", code)
            yield from argument_fits(call.name, method, parameter, held, code)
    spare = [it for it in call.arguments or () if isinstance(it[0], str) and it not in arguments]
    if spare and not (call.injects or any(it.variadic for it in method.parameters)):
        yield wrong("lacks a parameter that waiting jobs give by name", "named")


def _moved(call: Call, method: Method, earlier: Method) -> Iterator[Problem]:
    """PHP sees no fault when a value goes to the next parameter of its type."""
    now, before = (
        {it.name: given for it, given in zip(one.parameters, bound(call, one), strict=False)}
        for one in (method, earlier)
    )
    for name, given in before.items():
        if given and now.get(name, given) != given:
            what = f"has ${name} in another place, so it would not get its value"
            yield changed_signature(call.name, method, Severity.CHANGES, what, name)
            return


def _no_longer_called(context: RuleContext, live: Code) -> Iterator[Problem]:
    """A wrapper that asks which methods a class has does nothing once it has none of them."""
    fields = (held for one in context.parts(Instance) for _, held in one.fields)
    has_a_list = any(held.entries is not None for held in fields)
    if not has_a_list or any(it.spread for it in context.naming(context.code).calls):
        return
    for call in context.naming(live).calls:
        facts = context.code.find(call.target) if call.spread else None
        if facts and isinstance(call.method, str) and not facts.method(call.method):
            yield missing_handler(call.target, facts, call.method)


def _changed_methods(name: str, code: Code, live: Code) -> list[Method]:
    """As the live release has them."""
    was, now = live.find(name), code.find(name)

    def signature(method: Method | None) -> object:
        return method and (method.visibility, method.parameters)

    methods = was.methods.values() if was and now else ()
    return [it for it in methods if now and signature(it) != signature(now.method(it.name))]


def _holding(
    origin: Origin, word: str, normal: Callable[[bytes], bytes], context: RuleContext
) -> Iterator[ValueTest]:
    """A finding may quote the word, since it is a name in the live release's code."""

    def test(value: Value) -> bool:
        found = (it for it in values_at(value, origin.steps) if isinstance(it, bytes))
        return normal(word.encode()) in map(normal, found)

    fields = (it for one in context.parts(Instance) if one.name == origin.name for it in one.fields)
    for key, type_ in sorted({(key, held.type) for key, held in fields}):
        if unmangle(key)[1] == origin.field:
            yield ValueTest(origin.name, key, type_, test)


def _missing_view(origin: Origin, view: str, place: Place, when: ValueTest) -> Problem:
    return Problem(
        "missing-view",
        Severity.BREAKS,
        origin.name,
        f"{short(origin.name)}::${origin.field} names the view '{view}', which does not exist.",
        f"Keep that view {UNTIL_RUN}.",
        property=origin.field,
        subject=view,
        place=place,
        when=when,
    )
