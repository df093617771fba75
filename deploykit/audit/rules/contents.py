"""Values that PHP restores without complaint, but that the code no longer knows what to do with."""

import re
from collections.abc import Callable, Iterable, Iterator

from deploykit.audit import shapes, views
from deploykit.audit.code import Code
from deploykit.audit.demands import EACH, Demand, Demands, Known, Of, Origin, Site
from deploykit.audit.entries import CHANNEL_METHODS, channel_method
from deploykit.audit.payloads import MODEL_IDENTIFIER, items_of
from deploykit.audit.problems import UNTIL_RUN, Place, Problem, ValueTest, short
from deploykit.audit.restoring import Restored
from deploykit.audit.rules.reading import through
from deploykit.audit.rules.types import admits
from deploykit.audit.scene import Scene
from deploykit.audit.shapes import Held, an_object
from deploykit.findings import Severity
from deploykit.php.types import SCALARS, type_of
from deploykit.php.unserialize import EnumCase, Object, Value, text

_LARAVELS_ARRAYS = {"middleware", "chained", "chainCatchCallbacks"}
_PLAIN_FALLBACK = re.compile(r"""\s*\?\?\s*('[^']*'|"[^"]*"|\[\s*\]|\w+)""")


def changed_contents(scene: Scene) -> Iterator[Problem]:
    """Only what the live release did not take for granted, and only for a job that lacks it."""
    if scene.live is None or not _is_worth_reading(scene, scene.live):
        return
    instances = scene.parts(shapes.Instance)
    new = _demands(scene, scene.code, map(scene.after, instances))
    demands = new.standing()
    if not demands:
        return
    old = _demands(scene, scene.live, map(scene.before, instances)).standing()
    for demand, site in demands.items():
        if any(_implies(other, demand) for other in old):
            continue
        replaced = set() if demand.firm else _renamed_from(demand, demands, old)
        if not demand.firm and not replaced:
            continue
        for found, key, held in new.slots(demand.origin):
            if key is None or held is None or held.type == "null":
                continue  # a middleware may fill it, and the rules for properties judge the rest
            if test := _test(demand, replaced, held, old, scene.code):
                yield Problem(
                    "changed-contents",
                    Severity.BREAKS if demand.firm else Severity.CHANGES,
                    demand.origin.name,
                    f"The code now expects {_described(demand)}, which is not so in waiting jobs.",
                    f"Let it take the old form of ${found.name} as well {UNTIL_RUN}.",
                    property=found.name,
                    subject=_described(demand),
                    place=site.place,
                    certain=demand.firm,
                    when=ValueTest(demand.origin.name, key, held.type, test),
                    array_key=demand.wanted[0] if demand.kind == "key" else None,
                )


def stale_casts(instance: shapes.Instance, scene: Scene) -> Iterator[Problem]:
    """A model in an array, or in a class without SerializesModels, is not fetched again."""
    for attribute in scene.stale_casts(instance):
        if read := scene.trace().strongest(instance.name, attribute):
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


def _is_worth_reading(scene: Scene, live: Code) -> bool:
    """Reading code is slow, so it takes an array, a changed class or a conversion to an enum."""
    if live is scene.code or scene.parts(shapes.MadeUp):
        return False
    instances = scene.parts(shapes.Instance)
    listeners = {handler.name for handler in scene.parts(shapes.Handler)}
    for name in sorted(listeners.union(instance.name for instance in instances)):
        before, after = live.find(name), scene.code.find(name)
        if before is None or after is None or after.vendor or after.model:
            continue
        files = before.own_files()
        if [before.digests[it] for it in files] != [after.digests[it] for it in after.own_files()]:
            return True
        # These were fetched ahead, and once opened they serve the candidate too.
        sources = [live.source(before, file).text for file in files]
        if any(b"::from(" in source for source in sources):
            return True
        fields = (pair for one in instances if one.name == name for pair in one.fields)
        if any(held.type == "array" and key not in _LARAVELS_ARRAYS for key, held in fields):
            return True
    return False


def _demands(scene: Scene, code: Code, restored: Iterable[Restored | None]) -> Demands:
    """Of the methods that the worker calls."""
    demands = Demands(code, filter(None, restored))
    for part in scene.shape:
        methods: Iterable[str] = ()
        match part:
            case shapes.Handler("listener", name, method, arguments):
                given: list[Known] = [Of(it.name, True) if it.name else None for it in arguments]
                demands.call(Of(name), method, given)
            case shapes.Job(name) if facts := code.find(name):
                methods = ("middleware", "handle" if facts.method("handle") else "__invoke")
            case shapes.Mail(name):
                methods = ("build", "headers", "envelope", "content", "attachments")
                _of_views(part, demands)
            case shapes.Broadcast(name):
                methods = ("broadcastOn", "broadcastWith")
            case shapes.Notification(name, channels) if facts := code.find(name):
                tried = (CHANNEL_METHODS.get(it, (channel_method(it),)) for it in channels)
                methods = ["shouldSend", *(next(filter(facts.method, it), "") for it in tried)]
        for method in methods:
            demands.call(Of(name, True), method, [])
    return demands


def _of_views(mail: shapes.Mail, demands: Demands) -> None:
    code = demands.code
    if (facts := code.find(mail.name)) is None:
        return
    named, computed = views.views_of(facts, code)
    names = named or set(mail.views)
    for name in sorted(names):
        for variable, key, always, line in views.keys_in(name, code):
            found = facts.property(variable)
            if found and found.visibility == "public":
                firm = always and len(names) == 1 and not computed
                demand = Demand(Origin(mail.name, variable), "key", (key,), firm)
                demands.note(demand, Site(Place(facts.file, facts.line), line))


def _implies(old: Demand, new: Demand) -> bool:
    """Whether a job that met the old demand meets the new one."""
    same = (old.origin, old.kind) == (new.origin, new.kind)
    return same and old.firm >= new.firm and set(old.wanted) <= set(new.wanted)


def _renamed_from(demand: Demand, new: dict[Demand, Site], old: dict[Demand, Site]) -> set[str]:
    """Keys that are no longer read, and that were used just as this one is."""
    if demand.kind != "key" or demand._replace(firm=True) in new:
        return set()
    kept = _keys(new, demand.origin)
    return {
        key
        for key, site in _keys(old, demand.origin).items()
        if key not in kept
        and _uses(site, key, *demand.wanted) == _uses(new[demand], key, *demand.wanted)
    }


def _keys(demands: dict[Demand, Site], origin: Origin) -> dict[str, Site]:
    return {it.wanted[0]: at for it, at in demands.items() if it[:2] == (origin, "key")}


def _uses(site: Site, *keys: str) -> set[str]:
    """The statements that name these keys, or variables called after them, less those names."""
    spellings = ("_?".join(map(re.escape, key.split("_"))) for key in keys)
    names = re.compile(rf"(?i)(?<!\w)({'|'.join(spellings)})(?!\w)")
    statements = _PLAIN_FALLBACK.sub("", site.text).split(";")
    return {names.sub("", it).strip("{} ") for it in statements if names.search(it)}


def _described(demand: Demand) -> str:
    """In words that quote only the code."""
    origin, kind, wanted, _ = demand
    steps = "".join("[*]" if step is EACH else f"['{step}']" for step in origin.steps)
    what = {
        "key": f"to have the key '{'|'.join(wanted)}'",
        "type": f"to be {' or '.join(map(short, wanted))}",
        "choice": f"to be one of {', '.join(wanted)}",
    }[kind]
    return f"${origin.field}{steps} {what}"


def _test(
    demand: Demand, replaced: set[str], held: Held, old: Iterable[Demand], code: Code
) -> Callable[[Value], bool] | None:
    """Whether a value of the property falls short. None if no value of this shape can."""
    origin, kind, wanted, firm = demand
    declared = "ArrayAccess" if kind == "key" else "|".join(wanted)
    classes = held.classes | (held.items.classes if held.items else frozenset())
    refused = {
        name
        for name in classes - {MODEL_IDENTIFIER}
        if kind == "key" or (kind == "type" and "string" not in wanted)  # which may convert it
        if not admits(declared, an_object(name), origin.name, code)
    }

    def falls_short(value: Value) -> bool:
        if not firm and not (isinstance(value, dict) and value.keys() & map(_key, replaced)):
            return False
        if isinstance(value, Object | EnumCase):
            return (value.name if isinstance(value, Object) else value.enum) in refused
        if kind == "key":
            return not isinstance(value, dict) or _key(wanted[0]) not in value
        if kind == "choice":
            return isinstance(value, bytes | int) and _written(value) not in wanted
        return not _takes(wanted, type_of(value))

    # Where the shape alone tells, jobs need not be looked at one by one.
    fits = held.name not in refused if held.name else _takes(wanted, held.type)
    if kind == "type" and not origin.steps and fits:
        return None
    # Nor where the live release already fails on whatever else is refused.
    earlier = (it for it in old if it.firm and it.origin == origin and it.kind != "choice")
    if kind == "type" and not refused and any(_forms(it) <= _forms(demand) for it in earlier):
        return None
    return lambda value: any(map(falls_short, _at(value, origin.steps)))


def _forms(demand: Demand) -> set[str]:
    """What may meet it, other than objects. 'string' stands for any scalar."""
    types = ("array",) if demand.kind == "key" else demand.wanted
    return {form for form in ("array", "null", "string") if _takes(types, form)}


def _takes(types: tuple[str, ...], held: str) -> bool:
    like = {"array": {"array", "iterable", "callable"}, "null": {"null"}}
    return not {"mixed", *like.get(held, SCALARS | {"true", "false", "callable"})}.isdisjoint(types)


def _at(value: Value, steps: tuple[str | None, ...]) -> list[Value]:
    values = [value]
    for step in steps:
        arrays = [it if isinstance(it, dict) else items_of(it) or {} for it in values]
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
