"""SQLite cannot alter much, so Laravel copies a table to __temp__<name>, drops it and renames."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from deploykit.schema.log import Part
from deploykit.schema.plain import NAME, OPTIONAL
from deploykit.schema.syntax import key, match, shown, split

_CONSTRAINT = r"(?:constraint|primary key|foreign key|unique|check) .*"
_AFTER_THE_TYPE = r" (?:not|null|primary|default|check|collate|references|unique|as|generated)\b"


@dataclass
class Rebuild:
    table: str
    definitions: str  # of the copy's columns and constraints
    copied: frozenset[str] | None = None  # the columns whose values were carried over
    dropped: bool = False

    def columns(self) -> dict[str, str]:
        """Each name, and what follows it."""
        pieces = (it for it in split(self.definitions) if not match(_CONSTRAINT, it))
        return {found[1]: found[2] for it in pieces if (found := match(rf"({NAME})(.*)", it))}

    def harms(self, before: Mapping[str, Part]) -> Iterator[str]:
        table, columns = shown(self.table), {key(name): it for name, it in self.columns().items()}
        for name, old in before.items():
            definition = columns.get(name)
            if definition is None or not (name in (self.copied or ()) or " as (" in definition):
                yield f"drops {table}.{old.name}"
            elif _type(definition) != _type(old.type):
                yield f"retypes {table}.{old.name}"
            elif _is_stricter(definition, old):
                yield f"changes {table}.{old.name}"


def _type(definition: str) -> list[str]:
    """SQLite ignores lengths."""
    return re.findall(r"[a-z]\w*", re.split(_AFTER_THE_TYPE, definition.lower())[0])


def _is_stricter(definition: str, old: Part) -> bool:
    if old.nullable:
        return " not null" in re.sub(r"\(.*\)", "", definition.lower())
    return not (old.required or match(OPTIONAL, definition) or _type(definition) == ["integer"])
