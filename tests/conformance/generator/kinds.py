"""The ways in which an object ends up in a payload."""

from collections.abc import Callable
from typing import NamedTuple

from tests.conformance.generator.source import declare, method, reports

SHOULD_QUEUE = r"\Illuminate\Contracts\Queue\ShouldQueue"
ENCRYPTED = rf"{SHOULD_QUEUE}, \Illuminate\Contracts\Queue\ShouldBeEncrypted"
UNIQUE = rf"{SHOULD_QUEUE}, \Illuminate\Contracts\Queue\ShouldBeUnique"
QUEUEABLE = r"\Illuminate\Bus\Queueable"
JOB_TRAITS = (QUEUEABLE, r"\Illuminate\Queue\InteractsWithQueue", r"\Illuminate\Bus\Batchable")
HANDLE = "public function handle(): void"


class Kind(NamedTuple):
    name: str
    dispatch: str  # PHP that queues `$subject`
    code: Callable  # subject -> its own methods, and the other classes by name
    extends: str = ""
    implements: str = ""
    traits: tuple[str, ...] = ()
    needs_trait: bool = False  # its framework parent already uses SerializesModels
    has_failed: bool = False  # Laravel calls its failed()

    @property
    def may_be_readonly(self):
        return not self.extends and not self.traits


def _job_class(name, *members):
    traits = "\n".join(f"use {t};" for t in (r"\Illuminate\Queue\SerializesModels", *JOB_TRAITS))
    return {name: declare(f"class {name} implements {SHOULD_QUEUE}", traits, *members)}


OPENER = _job_class("Opener", method(HANDLE, "emit('opened');"))


def _job(name, dispatch, implements=SHOULD_QUEUE):
    def code(subject):
        return [method(HANDLE, *reports(subject, "$this"))], OPENER if "Opener" in dispatch else {}

    return Kind(name, dispatch, code, "", implements, JOB_TRAITS, has_failed=True)


def _summary(subject):
    return method("public function summarize(): void", *reports(subject, "$this"))


def _nested(name, wrapped, held_as, receiver, loop=False):
    """Two kinds: one whose holder reads the properties, and one whose holder calls a method."""

    def holder(subject, statements):
        if loop:
            statements = [method(f"foreach ($this->held as {receiver})", *statements)]
        parameter = f"public {held_as.format(subject=subject.name)} $held"
        constructor = method(f"public function __construct({parameter})")
        return _job_class("Holder", constructor, method(HANDLE, *statements))

    def read(subject):
        return [], holder(subject, reports(subject, receiver))

    def called(subject):
        return [_summary(subject)], holder(subject, [f"{receiver}->summarize();"])

    dispatch = f"dispatch(new Holder({wrapped}));"
    return [Kind(f"{name}, read", dispatch, read), Kind(f"{name}, called", dispatch, called)]


def _event(name, implements):
    def code(subject):
        signature = f"public function handle({subject.name} $event): void"
        handle = method(signature, *reports(subject, "$event"))
        return [], {"Listener": declare(f"class Listener implements {implements}", handle)}

    return Kind(name, "\\Event::listen(Original::class, Listener::class);\nevent($subject);", code)


def _mail(name, implements):
    def code(subject):
        returned = r"return new \Illuminate\Mail\Mailables\Content(htmlString: 'Hello');"
        return [method("public function content()", *reports(subject, "$this"), returned)], {}

    dispatch = r"\Mail::to('ada@example.test')->queue($subject);"
    parent = r"\Illuminate\Mail\Mailable"
    return Kind(name, dispatch, code, parent, implements, (QUEUEABLE,), has_failed=True)


def _notification(name, implements):
    def code(subject):
        send = method("public function send($notifiable, $message): void", "$message->toChat();")
        return [
            method("public function via($notifiable): array", "return [Chat::class];"),
            method("public function toChat(): void", *reports(subject, "$this")),
        ], {"Chat": declare("class Chat", send)}

    dispatch = r"\Notification::route(Chat::class, 'billing')->notify($subject);"
    parent = r"\Illuminate\Notifications\Notification"
    return Kind(name, dispatch, code, parent, implements, (QUEUEABLE,), True, True)


def _broadcast(subject):
    return [
        method("public function broadcastOn(): array", "return ['updates'];"),
        method("public function broadcastWith(): array", *reports(subject, "$this"), "return [];"),
    ], {}


def _stored_closure(subject):
    """The payload holds the old code, which then reads the new class."""
    closure = method("dispatch(function () use ($subject)", *reports(subject, "$subject")) + ");"
    queue = method("public static function queue($subject): void", closure)
    return [], {"Sender": declare("class Sender", queue)}


def _served(subject):
    serve = method(
        f"public function serve({subject.name} $given): void", *reports(subject, "$given")
    )
    handle = method(
        "public function handle(Service $service): void", "$service->serve($this->held);"
    )
    holder = _job_class("Holder", method("public function __construct(private $held)"), handle)
    return [], OPENER | holder | {"Service": declare("class Service", serve)}


def _summarized(others):
    return lambda subject: ([_summary(subject)], others)


def _invokable(subject):
    return [method("public function __invoke(): void", *reports(subject, "$this"))], OPENER


JOBS = [
    _job("job", "dispatch($subject);"),
    _job("delayed job", "dispatch($subject)->delay(600);"),
    _job("encrypted job", "dispatch($subject);", ENCRYPTED),
    _job("unique job", "dispatch($subject);", UNIQUE),
    _job("chained job", r"\Bus::chain([new Opener, $subject])->dispatch();"),
    _job("batched job", r"\Bus::batch([new Opener, $subject])->dispatch();"),
    _job(
        "job of a chained batch", r"\Bus::chain([new Opener, \Bus::batch([$subject])])->dispatch();"
    ),
]
KINDS = [
    *JOBS,
    *JOBS[:1] * 3,
    *_nested("nested object", "$subject", "{subject}", "$this->held"),
    *_nested("object in an array", "[$subject]", "array", "$item", loop=True),
    *_nested("object in a collection", "collect([$subject])", "iterable", "$item", loop=True),
    *_nested("object two deep", "(object) ['to' => [$subject]]", "object", "$this->held->to[0]"),
    Kind(
        "object that a chained job hands to a service",
        r"\Bus::chain([new Opener, new Holder($subject)])->dispatch();",
        _served,
    ),
    Kind("object read by a closure", "Sender::queue($subject);", _stored_closure),
    _event("event", SHOULD_QUEUE),
    _event("event of an encrypted listener", ENCRYPTED),
    _mail("mail", SHOULD_QUEUE),
    _mail("encrypted mail", ENCRYPTED),
    _notification("notification", SHOULD_QUEUE),
    _notification("encrypted notification", ENCRYPTED),
    Kind(
        "broadcast",
        "event($subject);",
        _broadcast,
        implements=r"\Illuminate\Contracts\Broadcasting\ShouldBroadcast",
        has_failed=True,
    ),
    Kind(
        "object captured by a closure",
        "dispatch(function () use ($subject) {\n    $subject->summarize();\n});",
        _summarized({}),
    ),
    Kind(
        "object in Context",
        "\\Context::add('subject', $subject);\ndispatch(new Reader);",
        _summarized(
            _job_class("Reader", method(HANDLE, r"\Context::get('subject')->summarize();"))
        ),
    ),
    Kind("batch callback", r"\Bus::batch([new Opener])->then($subject)->dispatch();", _invokable),
]
