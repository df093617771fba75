"""The log that the observer of a migration writes: a line of JSON for each of these records."""

from typing import Literal, NamedTuple

import msgspec

FORMAT = 1


class Part(NamedTuple):
    """Of a schema, as the database's own catalog has it."""

    kind: str  # "column"; on SQLite also "table", "index", "primary key" and "foreign key"
    table: str
    name: str
    type: str
    nullable: bool
    required: bool  # an INSERT must give it a value


class _Record(msgspec.Struct, frozen=True, tag_field="is", tag=str.lower):
    pass


class Header(_Record, frozen=True):
    format: int


class Attached(_Record, frozen=True):
    synced: bool  # whether each statement is on disk before it runs, which takes PHP 8.1


class Connection(_Record, frozen=True):
    id: int
    driver: str
    schema: tuple[Part, ...] | None  # before its first change, if that could be read


class Statement(_Record, frozen=True):
    """Written before it is sent. With no `Outcome`, it may or may not have taken effect."""

    id: int
    connection: int
    migration: str | None
    sql: tuple[str, ...]  # several, if they were sent as one text
    tentative: bool  # in a transaction whose commit would be written down first


class Outcome(_Record, frozen=True):
    ids: tuple[int, ...]
    was: Literal["done", "failed", "committed", "rolled back"]


class Applied(_Record, frozen=True):
    migration: str


class Dump(_Record, frozen=True):
    """Laravel has begun to load a schema dump, which it does through another program."""

    connection: int


class Blind(_Record, frozen=True):
    """Statements may have gone unseen."""

    why: Literal["pdo", "process", "driver", "size", "error"]
    migration: str | None


class Changed(_Record, frozen=True):
    """How the tables of a `Connection` differed in the end, whoever changed them."""

    lost: tuple[Part, ...]
    gained: tuple[Part, ...]


class End(_Record, frozen=True):
    pass


Record = (
    Header | Attached | Connection | Statement | Outcome | Applied | Dump | Blind | Changed | End
)
Log = tuple[Record, ...]


def parse(text: str | None) -> Log | None:
    """None if it is missing, damaged, of another format, or of more than one run."""
    try:
        log: Log = tuple(msgspec.json.Decoder(Record).decode_lines(text or ""))
    except msgspec.DecodeError:
        return None
    headers = [record for record in log if isinstance(record, Header)]
    return log if headers == [Header(FORMAT)] and log[0] == headers[0] else None
