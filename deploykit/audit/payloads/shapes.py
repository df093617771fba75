"""A payload without its values. Payloads of one shape get one verdict.

A shape is a flat set of parts: the objects in the payload, and the ways in which the worker will
use them. Objects refer to each other by class name, so depth, cycles and list lengths vanish.
"""

from typing import Literal, TypeAlias

from msgspec import Struct


class Model(Struct, frozen=True):
    """An Eloquent model or collection, stored as an identifier and fetched again."""

    name: str | None  # a class or a morph alias; None for an empty collection
    many: bool = False
    relations: tuple[str, ...] = ()
    connection: str | None = None
    collection: str | None = None


class Held(Struct, frozen=True, cache_hash=True):
    """What a property, argument or variable holds."""

    type: str  # null, bool, int, float, string, array, object, or mixed when it is not known
    classes: frozenset[str] = frozenset()  # an object's own, or those anywhere in an array
    model: Model | None = None
    spelled: frozenset[str] = frozenset()  # strings in it that may be the names of classes
    items: "Held | None" = None  # of a plain collection, which tells it from others in the payload
    entries: "tuple[tuple[str | int, Held], ...] | None" = None  # of what may be a call's arguments

    @property
    def name(self) -> str | None:
        return next(iter(self.classes)) if self.type == "object" else None


def an_object(name: str) -> Held:
    return Held("object", frozenset({name}))


class Instance(Struct, frozen=True, cache_hash=True):
    """An object in the payload, with what each of its properties holds."""

    name: str
    fields: tuple[tuple[str, Held], ...]  # by mangled name
    custom: bool = False  # written by the Serializable interface
    views: tuple[str, ...] = ()  # that it names, if it is a mailable


class Case(Struct, frozen=True):
    """An enum case in the payload."""

    name: str
    case: str


class Root(Struct, frozen=True):
    """A value that no property holds: the job, a Context entry, a closure's variable."""

    held: Held
    context_key: str | None = None  # "" for an entry of Context that holds no object


class Job(Struct, frozen=True):
    """A class that the worker runs as a job."""

    name: str
    queued_again: bool = False  # a later link of a chain, which the worker itself dispatches
    has_chain: bool = False
    in_batch: bool = False
    debounced: bool = False
    middleware: tuple[str, ...] = ()  # classes of the objects given to through()


class Handler(Struct, frozen=True):
    """A class that the container builds in order to call one method."""

    kind: Literal["listener", "string job", "middleware"]
    name: str
    method: str
    arguments: tuple[Held, ...]


class Call(Struct, frozen=True):
    """A call that a job carries as a class's name and a list of arguments.

    No payload says so by itself. `analysis/carried.py` finds these in the job's code.
    """

    name: str
    method: str
    arguments: tuple[tuple[str | int, Held], ...] | None  # None if they are not known
    carrier: str = ""  # the job's class
    field: str = ""  # its property that is spread
    injects: bool = False  # the container adds the services that the method asks for
    sure: bool = True  # on every run


class Mail(Struct, frozen=True):
    """A queued mailable."""

    name: str
    views: tuple[str, ...] = ()


class Notification(Struct, frozen=True):
    """A queued notification, with the channels that were chosen at dispatch."""

    name: str
    channels: tuple[str, ...] = ()
    notifiables: Held = Held("mixed")


class Broadcast(Struct, frozen=True):
    """An event that is to be broadcast."""

    name: str


class Command(Struct, frozen=True):
    """A queued Artisan command."""

    name: str
    arguments: tuple[str, ...] = ()
    positional: int = 0
    options: tuple[tuple[str, bool], ...] = ()  # with its dashes, and whether it has a value
    as_text: bool = False  # given as one command line


class Closure(Struct, frozen=True):
    """Old code, stored in the payload, that will run among the candidate's classes."""

    code: bytes
    scope: str | None
    this: Held
    variables: tuple[tuple[str, Held], ...]
    arguments: tuple[Held, ...] = ()
    injected: bool = False  # the container fills its parameters
    on_failure: bool = False


class Callback(Struct, frozen=True):
    """An invokable object or an array callable, which a chain or batch calls."""

    name: str
    on_failure: bool
    method: str = "__invoke"


class Setting(Struct, frozen=True):
    """A name that has to be in the configuration."""

    kind: Literal["mailer", "queue connection"]
    value: str
    name: str  # the class that holds it


class Sealed(Struct, frozen=True):
    """Something that only the right application key opens."""

    kind: Literal["encrypted", "signed"]
    name: str | None
    opens_on: frozenset[str]  # names of releases


class Unreadable(Struct, frozen=True):
    """A job, or its batch, that the audit could not read."""

    kind: Literal["malformed", "too large", "batch", "unrenamed batch"]
    reason: str
    name: str | None = None


class MadeUp(Struct, frozen=True):
    """No job has this shape yet, so nothing is known of its values."""


Part: TypeAlias = (
    Instance
    | Case
    | Root
    | Job
    | Handler
    | Call
    | Mail
    | Notification
    | Broadcast
    | Command
    | Closure
    | Callback
    | Setting
    | Sealed
    | Unreadable
    | MadeUp
)
Shape: TypeAlias = frozenset[Part]
