"""Values that a job may be queued with, and the property types that hold them."""

from typing import NamedTuple


class Value(NamedTuple):
    php: str
    types: tuple[str, ...]  # those that take it as it is; the first is the usual one
    constant: bool = True  # may be a property's default


def _values(types, *expressions, constant=True):
    return [Value(php, tuple(types.split()), constant) for php in expressions]


DATE = "'2026-01-02 03:04:05'"
FAMILIES = {
    "int": _values("int ?int int|string int|float", "42", "0", "-7", "1", "9007199254740993"),
    "float": _values("float ?float int|float", "19.75", "3.0", "-0.5", "1.0E+25"),
    "text": _values(
        "string ?string int|string",
        *("'en'", "'de'", "''", "'no'", "'Zoë 請求'", "'O:7:\"Missing\":0:{}'", "'a\";b'"),
    ),
    "digits": _values(
        "string ?string int|string", "'42'", "'00042'", "'19.5'", "'1e3'", "' 7'", "'0'", "'8 kg'"
    ),
    "bool": _values("bool ?bool", "true", "false"),
    "null": _values("?string ?int ?array ?Status ?Customer", "null"),
    "array": _values(
        "array ?array iterable", "[]", "[1, 2]", "['to' => 'ada', 'cc' => []]", "[Status::Paid]"
    ),
    "enum": _values(r"Status ?Status \UnitEnum object", "Status::Paid", "Status::Open"),
    "date": _values(
        r"\DateTimeImmutable \DateTimeInterface ?\DateTimeImmutable object",
        f"new \\DateTimeImmutable({DATE})",
        constant=False,
    )
    + _values(
        r"\Illuminate\Support\Carbon \Carbon\CarbonInterface \DateTime \DateTimeInterface",
        f"\\Illuminate\\Support\\Carbon::parse({DATE})",
        constant=False,
    ),
    "collection": _values(
        r"\Illuminate\Support\Collection iterable \Countable object",
        *("collect([1, 2])", "collect()", "collect([Status::Open])"),
        constant=False,
    ),
    "model": _values(
        r"Customer ?Customer \Illuminate\Database\Eloquent\Model object",
        "Customer::find(1)",
        constant=False,
    ),
    "models": _values(
        r"\Illuminate\Database\Eloquent\Collection \Illuminate\Support\Collection iterable",
        *("Customer::all()", "Customer::findMany([])"),
        constant=False,
    ),
}
VALUES = [value for family in FAMILIES.values() for value in family]
SCALAR_TYPES = ("int", "float", "string", "bool", "?int", "?string", "int|float", "int|bool")
TYPES = sorted({type_ for value in VALUES for type_ in value.types} | set(SCALAR_TYPES))


def holds(type_, value):
    return type_ in (None, "mixed", *value.types)


def pick_value(random, *, constant=False):
    return random.choice([value for value in VALUES if value.constant or not constant])


def pick_type(random, value):
    return random.choice([value.types[0]] * 4 + [*value.types, None, None, "mixed"])


def pick_default(random, type_):
    """A constant that the type holds, or None if there is no such thing."""
    fitting = [value for value in VALUES if value.constant and holds(type_, value)]
    return random.choice(fitting) if fitting else None
