"""A column that is added to an old table, whose old INSERTs give it no value."""

from typing import NamedTuple, Self

from deploykit.schema.plain import FILLED, NOT_NULL, matches
from deploykit.schema.syntax import match


class NewColumn(NamedTuple):
    table: str
    name: str
    nullable: bool = True
    filled: bool = False  # by a default, a sequence or an expression

    @property
    def required(self) -> bool:
        return not (self.nullable or self.filled)

    def defined(self, definition: str) -> Self:
        nullable = not matches([NOT_NULL], definition)
        return self._replace(nullable=nullable, filled=matches([FILLED], definition))

    def altered(self, action: str) -> Self:
        """By ALTER COLUMN, which changes one thing at a time."""
        if found := match(r" (set|drop) not null", action):
            return self._replace(nullable=found[1].lower() == "drop")
        if match(r" (?:set|drop) default(?: .*)?", action):
            return self._replace(filled=bool(match(r" set default (?!null\b).*", action)))
        return self


def required(table: str, column: str) -> str:
    return f"adds {table}.{column} as NOT NULL with no default"
