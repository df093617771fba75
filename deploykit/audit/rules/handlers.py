"""Rules for the method that a worker calls: it has to be there, and to take what it is given."""

from collections.abc import Iterator
from functools import partial

from deploykit.audit.analysis import blade, views
from deploykit.audit.analysis.entries import CHANNEL_METHODS, MAILABLE, channel_method, handler_of
from deploykit.audit.classes.code import ClassFacts, Code, Method, Parameter, Recipe
from deploykit.audit.payloads import shapes
from deploykit.audit.payloads.problems import UNTIL_RUN, Place, Problem, ValueTest, short
from deploykit.audit.payloads.shapes import Held, an_object
from deploykit.audit.rules.classes import absent
from deploykit.audit.rules.container import injected_method, unresolvable, why_not_made
from deploykit.audit.rules.context import RuleContext
from deploykit.audit.rules.types import admits, fetched
from deploykit.findings import Severity
from deploykit.php.types import SCALARS, alternatives
from deploykit.php.unserialize import Value


def job_handler(job: shapes.Job, context: RuleContext) -> Iterator[Problem]:
    facts = context.code.find(job.name)
    if facts is None or facts.kind != "class":
        return
    if mapped := context.code.app().handlers.get(facts.name):
        yield from _built_and_called(
            mapped, ("handle", "__invoke"), (an_object(job.name),), context
        )
    elif (method := handler_of(facts)) and method.visibility == "public":
        yield from injected_method(job.name, facts, method, context.code)
    else:
        yield missing_handler(job.name, facts, "handle")
    for name in job.middleware:
        arguments = (an_object(job.name), Held("mixed"))
        yield from _called(
            name, context.code.find(name), ("handle", "__invoke"), arguments, context
        )


def job_duties(job: shapes.Job, context: RuleContext) -> Iterator[Problem]:
    """Chains, batches and through() work only by way of the job's own traits."""
    facts = context.code.find(job.name)
    if facts is None or facts.kind != "class":
        return
    batch_traits = {"Illuminate\\Bus\\Batchable", "Illuminate\\Queue\\InteractsWithQueue"}
    was = context.live.find(job.name) if context.live else None
    if job.has_chain and not facts.method("dispatchNextJobInChain"):
        harm, trait = "the rest of their chains would never run", "Queueable"
    elif (
        job.queued_again and not job.in_batch and was and _joins_chains(was) > _joins_chains(facts)
    ):
        harm, trait = "they cannot be dispatched from their chains", "Queueable"
    elif job.in_batch and not batch_traits.issubset(facts.traits):
        harm, trait = "their batches would never finish", "Batchable and InteractsWithQueue"
    elif job.middleware and was and was.property("middleware") and _drops_middleware(facts):
        harm, trait = "the middleware that they were given would not run", "Queueable"
    else:
        return
    yield Problem(
        "lost-queue-trait",
        Severity.BREAKS,
        job.name,
        f"{short(job.name)} does not use {trait}, so {harm}.",
        f"Keep {trait} on it {UNTIL_RUN}.",
        place=Place(facts.file, facts.line),
    )


def built_handler(handler: shapes.Handler, context: RuleContext) -> Iterator[Problem]:
    """Only a middleware may have __invoke() in place of the method that the payload names."""
    names = (handler.method, "__invoke") if handler.kind == "middleware" else (handler.method,)
    yield from _built_and_called(handler.name, names, handler.arguments, context)


def callback(part: shapes.Callback, context: RuleContext) -> Iterator[Problem]:
    facts = context.code.find(part.name)
    if part.method != "__invoke" and (problem := absent(part.name, context)):
        yield problem
    elif facts and not facts.method(part.method) and not _is_magic(part.method, facts):
        yield missing_handler(part.name, facts, part.method, on_failure=part.on_failure)


def mailable(mail: shapes.Mail, context: RuleContext) -> Iterator[Problem]:
    facts = context.code.find(mail.name)
    if facts is None:
        return
    if not facts.method("send"):
        yield missing_handler(mail.name, facts, "send")
    if facts.is_a(MAILABLE) and (build := facts.method("build")):
        yield from injected_method(mail.name, facts, build, context.code)
    if _lost_view(mail, facts, context):
        yield Problem(
            "added-property",
            Severity.BREAKS,
            mail.name,
            "Its view is chosen by the constructor, which waiting mail never runs.",
            f"Choose the view in content() or build() {UNTIL_RUN}.",
            property="view",
            place=Place(facts.file, facts.line),
        )
    for view in mail.views:
        # A view that build() or content() names replaces the one in the payload.
        if context.code.view(view) is None and not any(views.views_of(facts, context.code)):
            yield Problem(
                "missing-view",
                Severity.BREAKS,
                mail.name,
                f"Waiting mail names the view '{view}', which does not exist.",
                f"Keep that view {UNTIL_RUN}.",
                subject=view,
            )


def view_data(mail: shapes.Mail, context: RuleContext) -> Iterator[Problem]:
    """What a constructor gives to with() travels in the payload."""
    facts, was = context.code.find(mail.name), context.live and context.live.find(mail.name)
    if not (facts and was and context.live) or was.digests == facts.digests:
        return
    stored = [dict(it.fields) for it in context.parts(shapes.Instance) if it.name == mail.name]
    has_data = all("viewData" in fields for fields in stored)
    unstored = {it.name for it in facts.properties if not any(it.key in one for one in stored)}
    always, perhaps = _needed_data(mail, facts, context.code, unstored)
    if not always and not perhaps:
        return
    always_before, perhaps_before = _needed_data(mail, was, context.live, unstored)
    # A read under a condition counts only where it may have replaced another such read.
    replaces = perhaps_before - views.data_from_constructor(facts, context.code)
    for name in sorted(
        (always | (perhaps - perhaps_before if replaces else set())) - always_before
    ):
        lacks = partial(_lacks, name.encode())
        yield Problem(
            "added-property",
            Severity.BREAKS,
            mail.name,
            f"Its view reads ${name}, which only the constructor gives it. Waiting mail has none.",
            f"Give it in content() or build(), or read it with ??, {UNTIL_RUN}.",
            property="viewData",
            subject=name,
            place=Place(facts.file, facts.line),
            when=ValueTest(mail.name, "viewData", "array", lacks) if has_data else None,
        )


def notification(part: shapes.Notification, context: RuleContext) -> Iterator[Problem]:
    """Its channels were chosen when it was queued; via() is not asked again."""
    facts = context.code.find(part.name)
    for channel in part.channels if facts else ():
        if facts and channel not in CHANNEL_METHODS:
            yield from _lost_channel_method(part, channel, facts, context)
        if facts and channel in CHANNEL_METHODS:
            notifiable = _notifiable(part, context.code)
            yield from _called(part.name, facts, CHANNEL_METHODS[channel], (notifiable,), context)
        elif context.code.has_channel(channel):
            continue
        elif "\\" in channel or context.code.find(channel):
            arguments = (Held("mixed"), an_object(part.name))
            yield from _built_and_called(channel, ("send",), arguments, context)
        else:
            yield Problem(
                "missing-channel",
                Severity.BREAKS,
                part.name,
                f"Waiting notifications go to the channel '{channel}', which has no driver.",
                f"Keep that channel's driver {UNTIL_RUN}.",
                subject=channel,
            )


def broadcast(part: shapes.Broadcast, context: RuleContext) -> Iterator[Problem]:
    yield from _called(part.name, context.code.find(part.name), ("broadcastOn",), (), context)


def missing_handler(
    name: str, facts: ClassFacts, method: str, *, on_failure: bool = False
) -> Problem:
    return Problem(
        "missing-handler",
        Severity.BREAKS,
        name,
        f"The worker calls {short(name)}::{method}(), but there is no such public method.",
        f"Keep {method}() {UNTIL_RUN}; it can call the new code.",
        subject=method,
        place=Place(facts.file, facts.line),
        on_failure=on_failure,
    )


def arguments_fit(
    name: str, method: Method, arguments: tuple[Held, ...], code: Code
) -> Iterator[Problem]:
    if method.required > len(arguments):
        what = f"needs {method.required} arguments, but waiting jobs give it {len(arguments)}"
        yield changed_signature(name, method, Severity.BREAKS, what, method.name)
    for parameter, given in zip(method.parameters, arguments, strict=False):
        yield from argument_fits(name, method, parameter, given, code)


def argument_fits(
    name: str, method: Method, parameter: Parameter, given: Held, code: Code
) -> Iterator[Problem]:
    if admits(parameter.type, given, method.owner, code):
        return
    members = alternatives(parameter.type or "")
    converts = given.type in SCALARS and not SCALARS.isdisjoint(members)
    if not (converts and ("string" in members or (given.type == "int" and "float" in members))):
        what = f"takes {parameter.type}, but waiting jobs give it {given.name or given.type}"
        severity = Severity.UNKNOWN if converts else Severity.BREAKS
        yield changed_signature(name, method, severity, what, given.name or given.type)


def changed_signature(
    name: str, method: Method, severity: Severity, what: str, subject: str
) -> Problem:
    return Problem(
        "changed-signature",
        severity,
        name,
        f"{short(method.owner)}::{method.name}() {what}.",
        f"Let it take the old arguments as well {UNTIL_RUN}.",
        subject=subject,
        place=Place(method.file, method.line),
        certain=severity is not Severity.UNKNOWN,
    )


def buildable(name: str, context: RuleContext) -> Iterator[Problem]:
    """For a class that the container is asked for."""
    concrete, is_bound = _concrete(name, context.code)
    if is_bound:
        return
    if concrete == name and (problem := absent(name, context)):
        yield problem
    elif reason := why_not_made(name, context.code):
        facts = context.code.find(concrete)
        place = Place(facts.file, facts.line) if facts else Place()
        yield unresolvable(name, short(name), reason, place)


def _concrete(name: str, code: Code) -> tuple[str, bool]:
    """What the container makes instead, and whether that is bound to a factory."""
    seen = {name}
    while isinstance(recipe := code.recipe(name), Recipe) and recipe.concrete:
        if recipe.concrete in seen:
            break
        seen.add(name := recipe.concrete)
    return name, isinstance(recipe, Recipe) and recipe.bound


def _built_and_called(
    name: str, methods: tuple[str, ...], arguments: tuple[Held, ...], context: RuleContext
) -> Iterator[Problem]:
    yield from buildable(name, context)
    concrete, is_bound = _concrete(name, context.code)
    facts = context.code.find(concrete)
    if not is_bound or (facts and facts.kind == "class"):  # else only the factory knows
        yield from _called(name, facts, methods, arguments, context)


def _called(
    name: str,
    facts: ClassFacts | None,
    methods: tuple[str, ...],
    arguments: tuple[Held, ...],
    context: RuleContext,
) -> Iterator[Problem]:
    if facts is None:
        return
    method = next(filter(None, map(facts.method, methods)), None)
    if method is not None and method.visibility == "public":
        yield from arguments_fit(name, method, arguments, context.code)
    elif not facts.method("__call"):
        yield missing_handler(name, facts, methods[0])


def _is_magic(method: str, facts: ClassFacts) -> bool:
    return method != "__invoke" and bool(facts.method("__call") or facts.method("__callStatic"))


def _lost_view(mail: shapes.Mail, facts: ClassFacts, context: RuleContext) -> bool:
    """Its methods chose the view as it was sent, and now only its constructor does."""
    was = context.live.find(mail.name) if context.live and not mail.views else None
    if not (context.live and was) or was.digests == facts.digests:
        return False
    return (
        views.chosen_by_constructor(facts, context.code)
        and not any(views.views_of(facts, context.code))
        and any(views.views_of(was, context.live))
    )


def _needed_data(
    mail: shapes.Mail, facts: ClassFacts, code: Code, maybe_empty: set[str]
) -> tuple[set[str], set[str]]:
    """The constructor's keys that its views always read, and those read under a condition."""
    given = views.data_from_constructor(facts, code)
    if not given:
        return set(), set()
    names = views.views_of(facts, code)[0] or set(mail.views)
    mentions, _ = views.mentions_in(names, code)
    needed = {name for name in given if views.Mention("variable", name, False) in mentions}
    reached = partial(blade.unconditional, maybe_empty=maybe_empty)
    always = needed.copy()
    for choice in [{it} for it in names] if views.chosen_by_condition(facts, code) else [names]:
        mentions, _ = views.mentions_in(choice, code, reached)
        always &= {it.name for it in mentions if it.kind == "variable"}
    return always, needed - always


def _lacks(key: bytes, data: Value) -> bool:
    return not isinstance(data, dict) or key not in data


def _lost_channel_method(
    part: shapes.Notification, channel: str, facts: ClassFacts, context: RuleContext
) -> Iterator[Problem]:
    """A new method of the kind may be what the channel calls now."""
    was = context.live.find(part.name) if context.live else None
    method = was.method(channel_method(channel)) if was else None
    if was and method and not facts.method(method.name) and not facts.method("__call"):
        gained = facts.methods.keys() - was.methods.keys()
        if not any(name.startswith("to") for name in gained):
            yield missing_handler(part.name, facts, method.name)


def _notifiable(part: shapes.Notification, code: Code) -> Held:
    model = part.notifiables.model
    if model is None:
        return Held("mixed")
    return fetched(Held("object", model=shapes.Model(model.name)), "mixed", code)


def _joins_chains(facts: ClassFacts) -> bool:
    return bool(facts.method("onConnection") and facts.method("onQueue"))


def _drops_middleware(facts: ClassFacts) -> bool:
    return facts.property("middleware") is None and facts.method("__unserialize") is not None
