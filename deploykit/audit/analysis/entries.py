"""What a worker calls, and reads by itself, for each kind of payload."""

import re
from collections.abc import Iterator
from functools import partial

from deploykit.audit.analysis import passes, views
from deploykit.audit.analysis.binding import bound
from deploykit.audit.analysis.calls import NEXT, Calls
from deploykit.audit.analysis.flow import Frame, meet, union
from deploykit.audit.analysis.heap import NONE, Heap, Thing, Things
from deploykit.audit.analysis.hooks import run_hooks
from deploykit.audit.analysis.origins import BAGS, Known, Of, Origin, Row
from deploykit.audit.analysis.trace import Focus, Need, Path, Trace
from deploykit.audit.classes.code import ClassFacts, Code, Method, NotYetKnown
from deploykit.audit.classes.restoring import Restored
from deploykit.audit.payloads import shapes
from deploykit.audit.payloads.problems import short
from deploykit.audit.payloads.shapes import Held, Shape
from deploykit.php.source import parse_closure

MAILABLE = "Illuminate\\Mail\\Mailable"
# For each built-in channel, the methods that it tries, in order.
CHANNEL_METHODS = {
    "mail": ("toMail",),
    "database": ("toDatabase", "toArray"),
    "broadcast": ("toBroadcast", "toArray"),
}
_WITH_CHANNEL = {
    "database": ("databaseType", "initialDatabaseReadAtValue"),
    "broadcast": ("broadcastOn", "broadcastWith", "broadcastType", "broadcastAs"),
}
_ON_DISPATCH = ("displayName", "tries", "backoff", "retryUntil", "messageGroup", "deduplicationId")
# With any argument but the literal name of another key.
_READS_CONTEXT = (
    r"(?:Context(?:::|\(\)->|->)(?:get|pull|all|only|except|pop)\w*\(|\bcontext\((?=['\"]))"
    r"""(?!\s*['"](?!%s['"])[\w.:-]+['"]\s*[,)])|Context\\Repository"""
)
_OUTSIDE_JOBS = r"(?is)\A(?!.*ShouldQueue).*(?:%s)"  # whose own code is followed when they run
# What these do is written out below, so their own code is not followed.
_WRAPPERS = {
    "Illuminate\\Broadcasting\\BroadcastEvent",
    "Illuminate\\Events\\CallQueuedListener",
    "Illuminate\\Mail\\SendQueuedMailable",
    "Illuminate\\Notifications\\SendQueuedNotifications",
    "Illuminate\\Queue\\CallQueuedClosure",
    "Illuminate\\Bus\\ChainedBatch",
}
_KEYED = ("WithoutOverlapping", "ThrottlesExceptions", "ThrottlesExceptionsWithRedis")
_SENDING_STEP = re.compile(r"(build|prepare|runcallbacks|ensure)\w")
_UNIQUE = "Illuminate\\Contracts\\Queue\\ShouldBeUnique"


def trace_worker(shape: Shape, code: Code, restored: list[Restored], focus: Focus) -> Trace:
    jobs = frozenset(part.name for part in shape if isinstance(part, shapes.Job))
    calls = passes.follow(
        (shape, focus),
        code,
        lambda: Calls(Heap(code, restored, focus), jobs),
        partial(_work, shape, restored),
    )
    if calls.heap.gaps:
        raise NotYetKnown
    return calls.trace


def _work(shape: Shape, restored: list[Restored], calls: Calls) -> None:
    heap, worker = calls.heap, _Worker(calls)
    for root in (it for it in shape if isinstance(it, shapes.Root) and it.context_key is not None):
        things = heap.stored(root.held)
        reads = _READS_CONTEXT % (re.escape(root.context_key or "") or r"[^'\"]*")
        if heap.matters(things) and heap.mentions(f"(?i){reads}"):
            heap.context |= things
            if heap.mentions(_OUTSIDE_JOBS % reads):
                calls.escape(things, Frame())  # any code at all can ask for it
    worker.restore_all([one for one in restored if one.instance.name in heap.focus.classes])
    for part in shape:
        try:
            worker.run(part)
        except NotYetKnown:
            heap.gaps += 1


def entry_points(shape: Shape, code: Code) -> Iterator[tuple[Of, str, list[Known]]]:
    """The methods that do a payload's work, each with its object and its arguments."""
    for part in shape:
        match part:
            case shapes.Handler("listener", name, method, arguments):
                yield Of(name), method, [Of(it.name, True) if it.name else None for it in arguments]
            case shapes.Call(name, method, arguments) if facts := code.find(name):
                yield Of(name), method, _passed(part, facts)
            case shapes.Job(name) if facts := code.find(name):
                for method in ("middleware", "handle" if facts.method("handle") else "__invoke"):
                    yield Of(name, True), method, []
            case shapes.Mail(name):
                for method in ("build", "headers", "envelope", "content", "attachments"):
                    yield Of(name, True), method, []
            case shapes.Broadcast(name):
                for method in ("broadcastOn", "broadcastWith"):
                    yield Of(name, True), method, []
            case shapes.Notification(name, channels) if facts := code.find(name):
                tried = (CHANNEL_METHODS.get(it, (channel_method(it),)) for it in channels)
                for method in ("shouldSend", *(next(filter(facts.method, it), "") for it in tried)):
                    yield Of(name, True), method, [Row()]


def _passed(call: shapes.Call, facts: ClassFacts) -> list[Known]:
    def known(key: str | int, held: Held) -> Known:
        if held.type == "array" or held.name in BAGS:
            return Origin(call.carrier, call.field, (str(key),))
        return Of(held.name, True) if held.name and not held.model else None

    method = facts.method(call.method)
    return [it and known(*it) for it in bound(call, method)] if method else []


def handler_of(facts: ClassFacts) -> Method | None:
    return facts.method("handle") or facts.method("__invoke")


def channel_method(channel: str) -> str:
    """By convention, both `slack` and `SlackChannel` call toSlack()."""
    return "to" + re.sub(r"[-_]|Channel$", "", short(channel))


def _woken(restored: list[Restored], code: Code, focus: Focus) -> Calls:
    return passes.follow(
        (frozenset(one.instance for one in restored), focus),
        code,
        lambda: Calls(Heap(code, restored, focus), frozenset()),
        lambda calls: _Worker(calls).restore_all(restored),
    )


class _Worker:
    def __init__(self, calls: Calls) -> None:
        self.calls, self.heap = calls, calls.heap
        self.restored = Frame()
        self.with_gaps: set[str] = set()  # classes that are left with an uninitialized property

    def restore_all(self, restored: list[Restored]) -> None:
        """Waking a model leads through much of the app, and alike in whatever holds it."""
        heap = self.heap
        for model in restored if not heap.matters(heap.context) else ():
            itself = frozenset({Thing(model.instance.name, True)} if model.facts.model else ())
            names = frozenset(thing.name for thing in heap.within(itself))
            held = [one for one in restored if one.instance.name in names]
            if 0 < len(held) < len(restored):
                self.calls.go_on_from(_woken(held, heap.code, heap.focus.only(names)))
        for one in restored:
            self.restore(one)

    def restore(self, one: Restored) -> None:
        thing = Thing(one.instance.name, True)
        if any(slot.is_uninitialized() for slot in one.slots):
            self.with_gaps.add(thing.name)
        if one.way == "models":
            for slot in one.slots:
                if slot.key is not None and "set" in slot.property.hooks:
                    self.calls.invoke(thing, slot.property.hooks["set"], [], self.restored)
        else:
            custom = "unserialize" if one.instance.custom else "__unserialize"
            self._call(thing, "__wakeup" if one.way == "native" else custom, self.restored)

    def run(self, part: shapes.Part) -> None:
        match part:
            case shapes.Closure():
                self._closure(part)
            case shapes.Handler():
                self._handler(part)
            case shapes.Call():
                self._carried(part)
            case shapes.Job() | shapes.Mail() | shapes.Notification() | shapes.Broadcast():
                facts = self.heap.facts(part.name)
                if facts and self._leads_anywhere(part):
                    thing = Thing(part.name, True)
                    getattr(self, f"_{type(part).__name__.lower()}")(part, thing, facts)
                    self._call(thing, "failed", self._frame(on_failure=True))
            case shapes.Callback(name, on_failure, method) if name in self.heap.focus.classes:
                self._call(Thing(name, True), method, self._frame(on_failure=on_failure))

    def _leads_anywhere(
        self, part: shapes.Job | shapes.Mail | shapes.Notification | shapes.Broadcast
    ) -> bool:
        names = {part.name}
        if isinstance(part, shapes.Notification):
            names |= part.notifiables.classes
        return self.heap.matters(self.heap.context) or not self.heap.focus.classes.isdisjoint(names)

    def _frame(self, *, on_failure: bool = False) -> Frame:
        return Frame(self.restored.settled, Path(on_failure=on_failure))

    def _call(self, thing: Thing, name: str, frame: Frame, *given: Things) -> Things:
        facts = self.heap.facts(thing.name)
        method = facts.method(name) if facts else None
        if method is None or method.owner == MAILABLE:
            return NONE
        if method.owner in _WRAPPERS and thing.name not in self.with_gaps:
            return NONE
        return self.calls.invoke(thing, method, list(given), frame)

    def _job(self, job: shapes.Job, thing: Thing, facts: ClassFacts) -> None:
        frame, itself = self._frame(), frozenset({thing})
        run_hooks(facts, self.calls, self.restored.settled)
        for name in _ON_DISPATCH if job.queued_again else ():
            self._call(thing, name, self._frame())
        if job.queued_again and facts.is_a(_UNIQUE):
            self._call(thing, "uniqueFor", self._frame())
        for name in ("debounceId", "debounceVia") if job.debounced else ():
            self._call(thing, name, frame)
        pipes = self._call(thing, "middleware", frame)
        # Locks are keyed by it: those of unique and debounced jobs, and of some middleware.
        keyed = any(short(name) in _KEYED for name in (*job.middleware, *(p.name for p in pipes)))
        if keyed or job.debounced or facts.is_a(_UNIQUE):
            self._call(thing, "displayName", frame.perhaps())
        pipes |= {Thing(name, True) for name in job.middleware}
        self._through(pipes, itself, frame)
        if any(short(pipe.name).startswith("RateLimited") for pipe in pipes):
            self._limit(facts, itself, frame)
        for name in self.heap.code.app().pipes:
            self._through(frozenset({Thing(name.partition(":")[0])}), itself, frame)
        if mapped := self.heap.code.app().handlers.get(facts.name):
            handler = self.heap.facts(mapped)
            if method := handler and handler_of(handler):
                self.calls.invoke(Thing(mapped), method, [itself], frame)
        elif method := handler_of(facts):
            self._call(thing, method.name, frame)
        for name in ("uniqueId", "uniqueVia") if facts.is_a(_UNIQUE) else ():
            self._call(thing, name, frame)
        self._call(thing, "__destruct", frame)

    def _through(self, pipes: Things, job: Things, frame: Frame) -> None:
        """What a middleware sets before it lets the job run is set for the job."""
        for pipe in sorted(pipes - job):
            facts = self.heap.facts(pipe.name)
            method = handler_of(facts) if facts else None
            if method is not None and (pipe.stored or not method.vendor):
                self.calls.at_next.clear()
                inner = Frame(frame.settled, frame.path)
                self.calls.invoke(pipe, method, [job, frozenset({NEXT})], inner)
                frame.settled = meet(*self.calls.at_next) or frame.settled

    def _limit(self, facts: ClassFacts, job: Things, frame: Frame) -> None:
        """Any of the app's rate limiters that could take the job is called with it."""
        for limiter in self.heap.code.app().limiters:
            if limiter.file and not limiter.vendor:
                source = self.heap.code.source(facts, limiter.file)
                if closure := source.closure(limiter.line, limiter.end):
                    inner = Frame(frame.settled, frame.path, scope=limiter.owner, method=limiter)
                    self.calls.run_closure(closure, job, inner)

    def _handler(self, handler: shapes.Handler) -> None:
        given = [self.heap.stored(held) for held in handler.arguments]
        if handler.kind == "middleware":
            given[1] = frozenset({NEXT})
        listener = Thing(handler.name)
        self.calls.method_call(listener, handler.method, given, self._frame())
        if self.heap.matters(self.heap.context):
            self._call(listener, handler.method, self._frame(), *given)
        if handler.kind == "listener" and any(given):
            self._call(listener, "failed", self._frame(on_failure=True), *given)
            facts = self.heap.facts(handler.name)
            if facts and facts.is_a(_UNIQUE):
                self._call(listener, "uniqueVia", self._frame(), *given)
            self._call(listener, "debounceVia", self._frame().perhaps(), *given)

    def _carried(self, call: shapes.Call) -> None:
        facts = self.heap.facts(call.name)
        if method := facts and facts.method(call.method):
            given = [self.heap.stored(it[1]) if it else NONE for it in bound(call, method)]
            self.calls.method_call(Thing(call.name), call.method, given, self._frame())

    def _closure(self, closure: shapes.Closure) -> None:
        frame = self._frame(on_failure=closure.on_failure)
        function = parse_closure(closure.code)
        frame.variables = {name: self.heap.stored(held) for name, held in closure.variables}
        this = self.heap.stored(closure.this)
        if function is None:
            self.calls.escape(union(frame.variables.values()) | this, frame)
            return
        frame.scope, frame.stored_code = closure.scope, True
        frame.this = Thing(closure.this.name, True) if closure.this.name else None
        self.calls.bind(function, [self.heap.stored(held) for held in closure.arguments], frame)
        self.calls.run(function.body, frame)

    def _mail(self, mail: shapes.Mail, thing: Thing, facts: ClassFacts) -> None:
        frame = self._frame()
        base = self.heap.facts(MAILABLE) if facts.is_a(MAILABLE) else None
        # Steps of sending, such as buildViewData(), that the app may have overridden.
        hooks = filter(_SENDING_STEP.match, base.methods if base else ())
        for name in ("send", "build", "headers", "envelope", "content", "attachments", *hooks):
            self.calls.escape(self._call(thing, name, frame) - {thing}, frame)
        for found in base.properties if base else ():
            frame.scope = MAILABLE
            self.calls.read(thing, found.name, Need.INITIALIZED, frame)
        frame.scope = None
        self._render(mail, thing, facts, frame.perhaps())

    def _render(self, mail: shapes.Mail, thing: Thing, facts: ClassFacts, frame: Frame) -> None:
        """A mailable's public properties are its views' variables."""
        named, computes_name = views.views_of(facts, self.heap.code)
        mentions, computes_include = views.mentions_in(named | set(mail.views), self.heap.code)
        data = self.heap.within(self.heap.get(thing, None))
        for kind, name, guarded in sorted(mentions):
            need = Need.NOTHING if guarded else Need.VALUE
            if kind == "variable" and not views.is_passed(name, facts, self.heap.code):
                self.calls.read(thing, name, need, frame)
            for held in sorted(data) if kind != "variable" else ():
                known = self.heap.facts(held.name) if held.stored else None
                if kind == "method":
                    self.calls.call_if_there(frozenset({held}), name, frame)
                elif known and known.property(name):
                    self.calls.read(held, name, need, frame)
        self.calls.call_if_there(data, "__toString", frame.perhaps(vague=True))
        if computes_name or computes_include:
            self.calls.escape(data, frame)
            for owner, name in sorted(self.heap.focus.properties):
                found = facts.property(name) if owner == thing.name else None
                if found and found.visibility == "public" and views.in_any(name, self.heap.code):
                    self.calls.read(thing, name, Need.VALUE, frame.perhaps(vague=True))

    def _notification(self, part: shapes.Notification, thing: Thing, facts: ClassFacts) -> None:
        notifiables = self.heap.stored(part.notifiables)
        self.calls.escape(notifiables, self._frame())
        self.calls.read(thing, "locale", Need.NOTHING, self._frame())
        if not part.channels:
            self._call(thing, "via", self._frame(), notifiables)
        for channel in part.channels:
            frame = self._frame()
            self._call(thing, "shouldSend", frame, notifiables)
            tried = [name for name in CHANNEL_METHODS.get(channel, ()) if facts.method(name)]
            if channel not in CHANNEL_METHODS and not self.heap.code.has_channel(channel):
                given = [notifiables, frozenset({thing})]
                sender = self.heap.facts(channel)
                if sender and not sender.vendor:
                    self.calls.method_call(Thing(channel), "send", given, frame, None)
                    continue
            if channel not in CHANNEL_METHODS:  # a package's channel calls toSomething()
                builtin = {name.lower() for names in CHANNEL_METHODS.values() for name in names}
                tried = [n for n in facts.methods if n.startswith("to") and n not in builtin]
            else:
                tried = tried[:1]
            for name in (*tried, *_WITH_CHANNEL.get(channel, ()), "afterSending"):
                self.calls.escape(self._call(thing, name, frame, notifiables), frame)

    def _broadcast(self, part: shapes.Broadcast, thing: Thing, facts: ClassFacts) -> None:
        frame = self._frame()
        for name in ("middleware", "broadcastAs", "broadcastOn", "broadcastConnections"):
            self._call(thing, name, frame)
        if facts.method("broadcastWith"):
            sent = self._call(thing, "broadcastWith", frame)
        else:
            sent = self.calls.read_all(thing, Need.VALUE, frame)
            self.calls.call_if_there(sent, "toArray", frame)
        self.calls.dump(sent, frame)
