"""Takes a payload's values apart into a shape, knowing where Laravel keeps what.

Whatever is read here by its value, not only by its type, has to be listed in `readings.py`.
"""

import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from deploykit.audit.payloads import shapes
from deploykit.audit.payloads.shapes import Held, Part, an_object
from deploykit.audit.payloads.signatures import Signature
from deploykit.php.types import type_of
from deploykit.php.unserialize import (
    Array,
    EnumCase,
    LimitExceeded,
    Object,
    UnserializeError,
    Value,
    is_name,
    text,
    unserialize,
)

MODEL_IDENTIFIER = "Illuminate\\Contracts\\Database\\ModelIdentifier"
_CHAINED_BATCH = "Illuminate\\Bus\\ChainedBatch"
CLOSURE = "Laravel\\SerializableClosure\\SerializableClosure"
_SIGNED = "Laravel\\SerializableClosure\\Serializers\\Signed"
_NATIVE = "Laravel\\SerializableClosure\\Serializers\\Native"
_WRAPPERS = {CLOSURE, _SIGNED, "Laravel\\SerializableClosure\\UnsignedSerializableClosure"}
_SCALARS = {type(value): Held(type_of(value)) for value in (None, True, 0, 0.0, b"")}
_CLASS_NAME = re.compile(rb"[A-Z]\w{0,63}(?:\\[A-Z]\w{0,127}){2,12}|App\\[A-Z]\w{0,127}")
# Wider than what is taken for a class. Such strings are read by value wherever they are.
MAY_NAME_A_CLASS = re.compile(rb"[A-Z]\w*+\\")
MAX_ARGUMENTS = 9  # a longer list is data
_ARGUMENTS = {b"arguments", b"args", b"parameters", b"params", b"passable"}
_VIEWS = (b"view", b"textView", b"markdown")
READ_BY_VALUE = frozenset(
    b"batchId connection chainConnection middleware debounceOwner mailer".split()
).union((b"chained", b"chainCatchCallbacks", b"failureCallbacks"), _VIEWS)
# Strings inside strings are parsed again, so this bounds the work on one payload.
_MAX_PARSED_BYTES = 256 * 1024 * 1024


class _Call(NamedTuple):
    """How the closures in a value will be called."""

    arguments: tuple[Held, ...] = ()
    injected: bool = False
    on_failure: bool = False


_PLAIN, _ON_FAILURE = _Call(), _Call(on_failure=True)


class Payload:
    """One job as it is read. Only `parts` outlives its page."""

    def __init__(self) -> None:
        self.parts: set[Part] = set()
        self.name: str | None = None
        self.timeout: float | None = None
        self.objects: list[Object] = []  # for the rules that depend on a value
        # What only the app can answer:
        self.encrypted: str | None = None
        self.signatures: list[Signature] = []
        self.batch: str | None = None
        self.only_on_failure = False  # of a batch: none of its callbacks runs when all goes well
        self._seen: dict[int, Value] = {}
        self._arrays: dict[int, tuple[Array, Held]] = {}
        self._jobs: list[tuple[Value, bool]] = []
        self._parsed = 0
        self._repeated: list[bytes | int] = []  # keys; a pattern also sees the items that they hide

    @property
    def is_all_shape(self) -> bool:
        return not self._repeated and not any(map(_depends_on_values, self.parts))

    def parse(self, data: bytes) -> Value:
        self._parsed += len(data)
        try:
            if self._parsed > _MAX_PARSED_BYTES:
                raise LimitExceeded("it nests too many serialized strings")
            return unserialize(data, self._repeated)
        except UnserializeError as error:
            self.give_up(error)
            return None

    def give_up(self, error: UnserializeError) -> None:
        if isinstance(error, LimitExceeded):
            self.parts.add(shapes.Unreadable("too large", str(error), self.name))
        elif not any(isinstance(part, shapes.Unreadable) for part in self.parts):
            reason = "its serialized data is damaged"
            self.parts.add(shapes.Unreadable("malformed", reason, self.name))

    def add_job(self, job: Value) -> None:
        if isinstance(job, Object):
            self.batch = _string(job.fields.get(b"batchId"))
        self._jobs.append((job, False))
        self._add_jobs()

    def add_root(self, value: Value, *, context_key: str | None = None) -> None:
        self.parts.add(shapes.Root(self._held(value), context_key))
        self._walk(value, _PLAIN)

    def add_batch_options(self, options: Value) -> None:
        if isinstance(options, dict):
            self.only_on_failure = not any(map(options.get, (b"then", b"finally", b"progress")))
            self._add_callbacks_of_batch(options)
        self.add_root(options)
        self._add_jobs()

    def _add_jobs(self) -> None:
        taken: dict[int, Object] = {}
        while self._jobs:
            job, queued_again = self._jobs.pop()
            if not isinstance(job, Object):
                self.give_up(UnserializeError())
            elif id(job) not in taken:
                taken[id(job)] = job
                self._add_job(job, queued_again)

    def _add_job(self, job: Object, queued_again: bool) -> None:
        get = job.fields.get
        chain = [link for link in _values(get(b"chained")) if isinstance(link, bytes)]
        self._jobs.extend((self.parse(link), True) for link in chain)
        self._add_callbacks(get(b"chainCatchCallbacks"), _ON_FAILURE)
        for key in (b"connection",) * queued_again + (b"chainConnection",) * bool(chain):
            if connection := _string(get(key)):
                self.parts.add(shapes.Setting("queue connection", connection, job.name))

        middleware = _values(get(b"middleware"))
        for pipe in _strings(middleware):
            name, _, parameters = pipe.partition(":")
            others = 1 + len(parameters.split(",") if parameters else ())
            arguments = (an_object(job.name), *[Held("mixed")] * others)
            self.parts.add(shapes.Handler("middleware", name, "handle", arguments))
        through = tuple(
            pipe.name for pipe in middleware if isinstance(pipe, Object) and not _is_closure(pipe)
        )
        in_batch = isinstance(get(b"batchId"), bytes)
        debounced = bool(get(b"debounceOwner"))
        self.parts.add(
            shapes.Job(job.name, queued_again, bool(chain), in_batch, debounced, through)
        )
        if job.name.startswith("Illuminate\\") or b"mailable" in job.fields:
            self._add_wrapped(job)
        elif b"notifiables" in job.fields and b"notification" in job.fields:
            self._add_wrapped(job)  # apps may bind their own subclass of these two
        self.add_root(job)

    def _add_wrapped(self, job: Object) -> None:
        """The framework's own jobs carry what is really run."""
        match job.fields:
            case {b"mailable": Object() as mail, b"shouldBeEncrypted": _}:
                self.parts.add(shapes.Mail(mail.name, _views(mail)))
                if mailer := _string(mail.fields.get(b"mailer")):
                    self.parts.add(shapes.Setting("mailer", mailer, mail.name))
            case {b"notification": Object() as notification, b"notifiables": notifiables}:
                channels = _strings(_values(job.fields.get(b"channels")))
                held = self._held(notifiables)
                self.parts.add(shapes.Notification(notification.name, channels, held))
            case {b"event": Object() as event}:
                self.parts.add(shapes.Broadcast(event.name))
            case {b"class": bytes() as name, b"method": bytes() as method, b"data": data}:
                self._add_listener(text(name), text(method), data)
            case {b"closure": closure}:
                self._walk(closure, _Call(injected=True))
                self._add_callbacks(job.fields.get(b"failureCallbacks"), _ON_FAILURE)
            case {b"jobs": members, b"options": dict() as options} if job.name == _CHAINED_BATCH:
                self._jobs.extend((member, True) for member in _members(members))
                self._add_callbacks_of_batch(options)
            case {b"\0*\0data": dict() as data} if job.name.endswith("\\QueuedCommand"):
                self.parts.add(_command(*_values(data)[:2]))

    def _add_listener(self, name: str, method: str, data: Value) -> None:
        if isinstance(data, bytes):
            data = self.parse(data)
            self.add_root(data)
        values = _values(data)
        if name == "Illuminate\\Events\\InvokeQueuedClosure" and len(values) > 1:
            arguments = tuple(map(self._held, _values(values[1])))
            self._walk(values[0], _Call(arguments))
            for callbacks in values[2:]:
                self._add_callbacks(callbacks, _Call(arguments, on_failure=True))
        else:
            self.parts.add(shapes.Handler("listener", name, method, tuple(map(self._held, values))))

    def _add_callbacks_of_batch(self, options: Array) -> None:
        for key in (b"before", b"progress", b"then", b"finally"):
            self._add_callbacks(options.get(key), _PLAIN)
        for key in (b"catch", b"failure"):
            self._add_callbacks(options.get(key), _ON_FAILURE)

    def _add_callbacks(self, callbacks: Value, call: _Call) -> None:
        for callback in _values(callbacks):
            match callback:
                case Object() if not _is_closure(callback):
                    self.parts.add(shapes.Callback(callback.name, call.on_failure))
                case {0: Object() | bytes() as target, 1: bytes() as method} if not call.on_failure:
                    name = target.name if isinstance(target, Object) else text(target)
                    self.parts.add(shapes.Callback(name, False, text(method)))
            self._walk(callback, call)

    def _walk(self, start: Value, call: _Call) -> None:
        """Adds every object and enum case under a value, once."""
        waiting = [start]
        while waiting:
            value = waiting.pop()
            if type(value) in _SCALARS or id(value) in self._seen:
                continue
            self._seen[id(value)] = value
            if isinstance(value, EnumCase):
                self.parts.add(shapes.Case(value.enum, value.case))
            elif isinstance(value, dict):
                waiting.extend(value.values())
            elif isinstance(value, Object) and value.name != MODEL_IDENTIFIER:
                if _is_closure(value):
                    waiting.extend(self._open_closure(value, call))
                    call = _Call(on_failure=call.on_failure)  # closures that it captured
                else:
                    self._add_instance(value)
                    waiting.extend(value.fields.values())

    def _add_instance(self, found: Object) -> None:
        self.objects.append(found)
        if found.name == "stdClass":  # its keys are data
            self.parts.add(shapes.Instance(found.name, (("", self._held(found.fields)),)))
            return
        held = self._with_entries if may_carry_a_call(found) else self._held
        fields = dict.fromkeys(
            (text(key) if isinstance(key, bytes) else "", held(value))
            for key, value in found.fields.items()
        )
        custom = found.custom is not None
        self.parts.add(shapes.Instance(found.name, tuple(fields), custom, _views(found)))

    def _with_entries(self, value: Value) -> Held:
        if not isinstance(value, dict) or len(value) > MAX_ARGUMENTS:
            return self._held(value)
        entries = ((k if isinstance(k, int) else text(k), self._held(v)) for k, v in value.items())
        return replace(self._held(value), entries=tuple(entries))

    def _open_closure(self, wrapper: Object, call: _Call) -> list[Value]:
        """Returns what the closure carries with it."""
        inner: Value = wrapper
        if wrapper.name in _WRAPPERS:
            inner = wrapper.fields.get(b"serializable")
        match inner:
            case Object(name, {b"serializable": bytes() as signed, b"hash": bytes() as digest}):
                self.signatures.append(Signature(signed, digest))
                inner = self.parse(signed) if name == _SIGNED else None
            case _ if wrapper.name == CLOSURE:
                self.signatures.append(Signature(b"", None))
        code = inner.fields.get(b"function") if isinstance(inner, Object) else None
        if not isinstance(inner, Object) or inner.name != _NATIVE or not isinstance(code, bytes):
            self.give_up(UnserializeError())
            return []
        used, this = inner.fields.get(b"use"), inner.fields.get(b"this")
        captured = used if isinstance(used, dict) else {}
        variables = tuple(
            (text(name), self._held(value))
            for name, value in captured.items()
            if isinstance(name, bytes)
        )
        scope = _string(inner.fields.get(b"scope"))
        if scope == _CHAINED_BATCH and b"next" in captured:  # the rest of the chain
            self._jobs.append((captured[b"next"], True))
        self.parts.add(shapes.Closure(code, scope, self._held(this), variables, *call))
        self.parts.update(shapes.Root(held) for _, held in (*variables, ("", self._held(this))))
        return [this, used]

    def _held(self, value: Value) -> Held:
        if isinstance(value, Object):
            if value.name == MODEL_IDENTIFIER:
                return Held("object", frozenset({value.name}), _model(value))
            items = items_of(value)
            listed = self._held(items) if items is not None else None
            return Held("object", frozenset({value.name}), items=listed)
        if isinstance(value, EnumCase):
            return an_object(value.enum)
        if isinstance(value, bytes) and _CLASS_NAME.fullmatch(value):
            return Held("string", spelled=frozenset({text(value)}))
        if not isinstance(value, dict):
            return _SCALARS[type(value)]
        if id(value) not in self._arrays:
            leaves = [
                an_object(item.name) if isinstance(item, Object) else self._held(item)
                for item in _leaves(value)
            ]
            classes = frozenset(name for item in leaves for name in item.classes)
            spelled = frozenset(name for item in leaves for name in item.spelled)
            self._arrays[id(value)] = value, Held("array", classes, None, spelled)
        return self._arrays[id(value)][1]


def may_carry_a_call(found: Object) -> bool:
    """It has a class's name, or a property that is called like a list of arguments."""
    if found.name.startswith("Illuminate\\") or found.name == "stdClass" or _is_closure(found):
        return False
    return any(
        (isinstance(value, bytes) and MAY_NAME_A_CLASS.match(value))
        or (isinstance(key, bytes) and key.rpartition(b"\0")[2] in _ARGUMENTS)
        for key, value in found.fields.items()
        if key not in READ_BY_VALUE
    ) and not (b"mailable" in found.fields or b"notification" in found.fields)


def _views(mail: Object) -> tuple[str, ...]:
    return _strings(list(map(mail.fields.get, _VIEWS)))


def _depends_on_values(part: Part) -> bool:
    """Damage, or a wrong signature, may lie in any value. The sorter takes a stdClass for data."""
    match part:
        case shapes.Unreadable() | shapes.Sealed("signed"):
            return True
        case shapes.Job("stdClass") | shapes.Mail("stdClass") | shapes.Callback("stdClass"):
            return True
    return False


def _is_closure(found: Object) -> bool:
    return found.name == _NATIVE or found.name in _WRAPPERS


def items_of(value: Value) -> "Array | None":
    match value:
        case Object("Illuminate\\Support\\Collection", {b"\0*\0items": dict() as items}):
            return items
    return None


def entries_of(value: Value) -> "Array | None":
    """Of an array, or of an object that is little more than one."""
    match value:
        case (
            (dict() as entries)
            | Object("stdClass", entries)
            | Object("Illuminate\\Support\\Fluent", {b"\0*\0attributes": dict() as entries})
        ):
            return entries
    return items_of(value)


def _leaves(array: Array) -> Iterator[Value]:
    waiting, seen = [array], {id(array)}
    while waiting:
        for value in waiting.pop().values():
            if not isinstance(value, dict):
                yield value
            elif id(value) not in seen:
                seen.add(id(value))
                waiting.append(value)


def _members(jobs: Value) -> Iterator[Object]:
    """The jobs of a batch that has not started, out of their collections and arrays."""
    waiting, seen = [jobs], set()
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if (items := items_of(value)) is not None:
            waiting.append(items)
        elif isinstance(value, Object) and not _is_closure(value):
            yield value
        else:
            waiting.extend(_values(value))


def _model(identifier: Object) -> shapes.Model:
    get = identifier.fields.get
    return shapes.Model(
        name=None if get(b"id") == {} else _string(get(b"class")),
        many=isinstance(get(b"id"), dict),
        relations=_strings(_values(get(b"relations"))),
        connection=_string(get(b"connection")),
        collection=_string(get(b"collectionClass")),
    )


def _command(line: Value = None, parameters: Value = None) -> Part:
    """`Artisan::queue()` takes a name with parameters, or one command line."""
    written = _string(line) or ""
    try:
        name, *words = [written] if is_name(written) else shlex.split(written)
    except ValueError:
        return shapes.Unreadable("malformed", "its Artisan command line cannot be split")
    if not isinstance(parameters, dict) or not parameters:
        end = words.index("--") if "--" in words else len(words)
        flags = [word for word in words[:end] if word.startswith("-")]
        options = {
            (flag.partition("=")[0], "=" in flag) if flag[:2] == "--" else (flag[:2], False)
            for flag in flags
        }
        positional = len(words) - len(flags) - (end < len(words))
        return shapes.Command(name, (), positional, tuple(sorted(options)), as_text=True)
    named = {text(key): value for key, value in parameters.items() if isinstance(key, bytes)}
    return shapes.Command(
        name,
        arguments=tuple(key for key in named if not key.startswith("-")),
        options=tuple((key, value is not None) for key, value in named.items() if key[:1] == "-"),
    )


def _values(value: Value) -> list[Value]:
    return list(value.values()) if isinstance(value, dict) else []


def _string(value: Value) -> str | None:
    return text(value) if isinstance(value, bytes) else None


def _strings(values: list[Value]) -> tuple[str, ...]:
    return tuple(text(value) for value in values if isinstance(value, bytes))
