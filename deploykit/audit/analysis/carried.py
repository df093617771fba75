"""What a payload leads a worker to, by way of the names and arguments that it stores."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from deploykit.audit.analysis.entries import entry_points
from deploykit.audit.analysis.naming import NamedCall, Naming
from deploykit.audit.analysis.origins import EACH, Of, Origin
from deploykit.audit.classes.code import Code
from deploykit.audit.payloads import shapes
from deploykit.audit.payloads.parsing import READ_BY_VALUE
from deploykit.audit.payloads.shapes import Held, Shape
from deploykit.php.unserialize import unmangle

_RESTORING = ("__unserialize", "__wakeup")
_LARAVELS = READ_BY_VALUE | {b"queue", b"chainQueue", b"id"}
_ANY_CLASS = Held("string", spelled=frozenset({"stdClass"}))


def names_in(shape: Shape, code: Code) -> Naming:
    naming = Naming(code, partial(held_at, shape))
    if _may_name_code(shape):
        for job in (it for it in shape if isinstance(it, shapes.Job)):
            for method in _RESTORING:
                naming.follow(Of(job.name, True), method)
        for this, method, given in entry_points(shape, code):
            naming.follow(this, method, [(it,) if isinstance(it, Of) else () for it in given])
    return naming


def class_name_fields(job: str, code: Code) -> set[str]:
    """The properties whose strings a job's code takes for the names of classes."""
    naming = Naming(code, lambda origin: _ANY_CLASS)
    for method in (*_RESTORING, "handle", "__invoke"):
        naming.follow(Of(job, True), method)
    return {it.field for it in naming.classes if it.name == job and it.steps in ((), (EACH,))}


def carried_calls(shape: Shape, naming: Naming) -> Iterator[shapes.Call]:
    """Those whose method is written in the code."""
    return (as_part(it, it.method, shape) for it in naming.calls if isinstance(it.method, str))


def as_part(call: NamedCall, method: str, shape: Shape) -> shapes.Call:
    part = shapes.Call(call.target, method, None, injects=call.injects, sure=call.sure)
    spread = held_at(shape, call.spread) if call.spread else Held("array", entries=())
    if call.listed is None or spread is None or spread.entries is None:
        return part
    listed = [(it and held_at(shape, it)) or Held("mixed") for it in call.listed]
    positional = [*listed, *(held for key, held in spread.entries if isinstance(key, int))]
    named = [(key, held) for key, held in spread.entries if isinstance(key, str)]
    part = replace(part, arguments=(*enumerate(positional), *named))
    if call.spread and not (listed or call.spread.steps):
        return replace(part, carrier=call.spread.name, field=call.spread.field)
    return part


def held_at(shape: Shape, origin: Origin) -> Held | None:
    """What the payload has there. An item of a list of classes stands for any of them."""
    instances = (it for it in shape if isinstance(it, shapes.Instance) and it.name == origin.name)
    fields = {held for it in instances for key, held in it.fields if _is(key, origin.field)}
    if len(fields) > 1:
        return Held("mixed")
    held = next(iter(fields), None)
    for step in origin.steps if held else ():
        assert held is not None
        entries = {str(key): it for key, it in held.entries or ()}
        spelled = (held.items or held).spelled if step is EACH else frozenset()
        held = entries.get(step or "") or Held("string" if spelled else "mixed", spelled=spelled)
    return held


def _is(key: str, field: str) -> bool:
    return unmangle(key)[1] == field


def _may_name_code(shape: Shape) -> bool:
    """Reading code is slow, so it takes a string or an array that is not the framework's."""
    return shapes.MadeUp() not in shape and any(
        held.type in ("string", "array") and key.encode(errors="replace") not in _LARAVELS
        for part in shape
        if isinstance(part, shapes.Instance) and not part.name.startswith(("Illuminate", "Carbon"))
        for key, held in part.fields
    )
