"""What is known of one release's code. Rules look facts up here; the workflow fetches them."""

from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias, cast

from msgspec import Struct

from deploykit.audit.classes.former import seen_through
from deploykit.audit.payloads.problems import Problem
from deploykit.audit.payloads.shapes import Shape
from deploykit.php.source import Declaration, Source
from deploykit.php.tree import Function
from deploykit.php.unserialize import Value, unserialize

Visibility: TypeAlias = Literal["public", "protected", "private"]


class Parameter(Struct, frozen=True):
    """A parameter, as PHP's reflection describes it."""

    name: str
    type: str | None = None
    service: str | None = None  # the class that the container would make for it
    optional: bool = False
    variadic: bool = False
    supplied: bool = False  # by a contextual attribute or binding
    default: bytes | None = None  # serialized; None if there is none, or it builds an object


class Method(Struct, frozen=True):
    """A method's signature, and where it is written."""

    name: str
    owner: str
    visibility: Visibility = "public"
    static: bool = False
    parameters: tuple[Parameter, ...] = ()
    file: str | None = None  # None for PHP's own
    line: int = 0
    end: int = 0
    vendor: bool = False

    @property
    def required(self) -> int:
        return sum(not parameter.optional for parameter in self.parameters)


class Property(Struct, frozen=True):
    """A declared property, as PHP's reflection describes it."""

    name: str
    owner: str
    visibility: Visibility = "public"
    type: str | None = None
    default: bytes | None = None  # serialized; None if it starts uninitialized
    static: bool = False
    promoted: bool = False
    virtual: bool = False
    owner_sets: bool = False  # only the class that declares it may set it
    hooks: dict[str, Method] = {}

    @property
    def key(self) -> str:
        return self.key_in(self.owner)

    def key_in(self, scope: str) -> str:
        if self.visibility == "public":
            return self.name
        return f"\0{scope if self.visibility == 'private' else '*'}\0{self.name}"

    @property
    def default_value(self) -> Value:
        return None if self.default is None else unserialize(self.default)


class ModelFacts(Struct, frozen=True):
    """Where an Eloquent model keeps its rows."""

    table: str
    key: str
    key_type: str = ""  # "string" as declared, or "int" where Eloquent casts it to that
    dynamic_relations: tuple[str, ...] = ()


class ClassFacts(Struct, frozen=True, dict=True):
    """A class, interface, trait or enum of one release, with all that it inherits."""

    name: str  # as declared, which for an alias is another name
    kind: Literal["class", "abstract class", "interface", "trait", "enum"]
    autoloads: bool = True  # False if only loading some other class defines it
    parents: tuple[str, ...] = ()  # nearest first
    interfaces: tuple[str, ...] = ()
    traits: tuple[str, ...] = ()
    properties: tuple[Property, ...] = ()  # its own first; with its parents' private ones
    methods: dict[str, Method] = {}  # by lower-case name
    constants: dict[str, str] = {}  # a digest of each value
    cases: tuple[str, ...] = ()
    backing: tuple[str, ...] = ()  # the values of a backed enum's cases
    readonly: bool = False
    file: str | None = None
    line: int | None = None
    vendor: bool = False
    digests: dict[str, str] = {}  # of every file that it is made from
    timeout: float | None = None  # from a Timeout attribute
    model: ModelFacts | None = None
    former_keys: dict[str, str] = {}  # payload keys that its __unserialize() takes for present ones
    converts: bool = False  # that method assigns by reflection, which converts between scalars
    refuses_loss: bool = False  # and it throws if that has changed a value

    @cached_property
    def _types(self) -> frozenset[str]:
        return frozenset(name.lower() for name in (self.name, *self.parents, *self.interfaces))

    @cached_property
    def _named(self) -> dict[str, list[Property]]:
        named: dict[str, list[Property]] = {}
        for found in self.properties:
            named.setdefault(found.name, []).append(found)
        return named

    def own_files(self) -> list[str]:
        """Those of the app, among its own, its parents' and its traits'."""
        return [file for file in self.digests if not file.startswith(("/", "vendor/"))]

    def is_a(self, name: str) -> bool:
        return name.lower() in self._types

    def method(self, name: str) -> Method | None:
        return self.methods.get(name.lower())

    def property(self, name: str, scope: str | None = None) -> Property | None:
        """The one that code in `scope` means by this name."""
        if not (named := self._named.get(name)):
            return None
        own = [found for found in named if found.owner == scope and found.visibility == "private"]
        return (own or named)[0]


class Recipe(Struct, frozen=True):
    """How the container would make something."""

    bound: bool = False  # to an instance or a factory, which only running it could judge
    concrete: str | None = None  # another name to make instead
    exists: bool = False
    instantiable: bool = False
    parameters: tuple[Parameter, ...] = ()


class Input(Struct, frozen=True):
    """An argument or option of an Artisan command."""

    name: str
    required: bool = False  # of an option: its value is
    many: bool = False
    takes_value: bool = True


class CommandFacts(Struct, frozen=True):
    """An Artisan command, and the input that it takes."""

    handler: str | None  # its class; None for a closure
    arguments: tuple[Input, ...] = ()
    options: tuple[Input, ...] = ()  # with dashes, under each of their names


class AppFacts(Struct, frozen=True):
    """What a release has configured or registered, as far as waiting jobs depend on it."""

    laravel: int = 0  # its major version
    databases: tuple[str, ...] = ()
    mailers: tuple[str, ...] = ()
    queues: tuple[str, ...] = ()
    morph_map: dict[str, str] = {}  # empty unless model identifiers use it
    handlers: dict[str, str] = {}  # Bus::map()
    bound_methods: frozenset[str] = frozenset()  # as Class@method
    listeners: frozenset[str] = frozenset()
    pipes: tuple[str, ...] = ()  # Bus::pipeThrough()
    limiters: tuple[Method, ...] = ()  # the closures given to RateLimiter::for()


class Unloadable(Struct, frozen=True):
    """Stands for something that the release has, but that fails when it is loaded."""

    reason: str


class Question(NamedTuple):
    """A fact to fetch from a release, such as the class of this name."""

    topic: str
    name: str = ""


class NotYetKnown(Exception):
    """A rule needs a fact that has not been fetched. Fetch `Code.wanted`, and judge again."""


class Code:
    """One release's code, as the facts fetched so far. Asking for another raises NotYetKnown."""

    def __init__(self, name: str, sources: dict[str, Source]) -> None:
        self.name = name
        self.known: dict[Question, object] = {}
        self.wanted: set[Question] = set()
        self.passes: dict[object, object] = {}  # kept by `analysis.passes`
        self.sources = sources  # by digest, so that releases share the files they have in common

    def load(self, name: str) -> ClassFacts | Unloadable | None:
        found = cast("ClassFacts | Unloadable | None", self._get("class", name.lstrip("\\")))
        return seen_through(found, self) if isinstance(found, ClassFacts) else found

    def find(self, name: str) -> ClassFacts | None:
        found = self.load(name)
        return found if isinstance(found, ClassFacts) else None

    def want(self, name: str) -> None:
        """Has a class fetched with the next batch, ahead of need."""
        if Question("class", name) not in self.known:
            self.wanted.add(Question("class", name))

    def recipe(self, name: str) -> Recipe | Unloadable:
        return cast("Recipe | Unloadable", self._get("recipe", name))

    def command(self, name: str) -> CommandFacts | Unloadable | None:
        return cast("CommandFacts | Unloadable | None", self._get("command", name))

    def app(self) -> AppFacts:
        return cast("AppFacts", self._get("app"))

    def queueables(self) -> list[str]:
        """The app's own classes that look as if they had to do with queues."""
        return cast("list[str]", self._get("queueables"))

    def view(self, name: str) -> bytes | None:
        found = self._get("view", name)
        return found if isinstance(found, bytes) else None

    def views(self) -> list[str]:
        """The names of all."""
        found = self._get("views")
        return found if isinstance(found, list) else []

    def has_function(self, name: str) -> bool:
        return self._get("function", name) is True

    def has_channel(self, name: str) -> bool:
        """Whether a notification driver has this name."""
        return self._get("channel", name) is True

    def mentions(self, pattern: str) -> bool:
        """Whether the app's own code, views or migrations match a regular expression."""
        return self._get("mention", pattern) is not False

    def sources_with(self, pattern: str) -> dict[str, Source]:
        """The app's own files that match a regular expression."""
        found = self._get("matches", pattern)
        return {
            file: self.sources.setdefault(f"{self.name}:{file}", Source(text))
            for file, text in (found if isinstance(found, list) else ())
        }

    def source(self, facts: ClassFacts, file: str) -> Source:
        digest = facts.digests.get(file, f"{self.name}:{file}")
        if digest not in self.sources:
            found = self._get("source", file)
            self.sources[digest] = Source(found if isinstance(found, bytes) else b"")
        return self.sources[digest]

    def declaration(self, facts: ClassFacts, name: str) -> tuple[str | None, Declaration | None]:
        for file in dict.fromkeys([facts.file, *facts.own_files()] if facts.file else []):
            start = (facts.line or 0) if file == facts.file else 0
            if found := self.source(facts, file).declaration(name, start):
                return file, found
        return facts.file, None

    def body(self, facts: ClassFacts, method: Method) -> Function | None:
        """None for a method of PHP's own, or one that the parser cannot read."""
        if method.file is None:
            return None
        return self.source(facts, method.file).function(method.name, method.end)

    def text(self, facts: ClassFacts, method: Method) -> str:
        """The lines on which a method is written."""
        lines = self.source(facts, method.file).text.splitlines() if method.file else []
        return b"\n".join(lines[method.line - 1 : method.end]).decode(errors="replace")

    def written_name(self, facts: ClassFacts, found: Property) -> str:
        """A property's name in this release's source."""
        return found.name

    def can_excuse(self, problem: Problem) -> bool:
        """Whether a problem found here shows that the job was broken before."""
        return True

    def left_behind(self, shape: Shape) -> list[Problem]:
        """What still refers to this release's names, where the jobs have been given new ones."""
        return []

    def _get(self, topic: str, name: str = "") -> object:
        question = Question(topic, name)
        if question not in self.known:
            self.wanted.add(question)
            raise NotYetKnown
        return self.known[question]
