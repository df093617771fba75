"""All that a repair may look at."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from deploykit.audit.classes.code import ClassFacts, Code
from deploykit.audit.payloads.problems import short
from deploykit.findings import Finding
from deploykit.repairs.draft import CannotRepair, Draft

_FIRST_LARAVEL_FOR_PHP_8 = 9


class Files(Protocol):
    """Searches a release's own files, and those in one further folder."""

    def classes(self, folder: str = ...) -> Mapping[str, str]:
        """The file of each class."""

    def lines(self, pattern: str, folder: str = ...) -> list[tuple[str, str]]:
        """The lines of code and views that match a regular expression, each with its file."""

    def sources(self, paths: Sequence[str]) -> list[bytes]: ...


class Side(NamedTuple):
    """The live release or the candidate."""

    code: Code  # raises NotYetKnown, as it does to the rules
    files: Files


@dataclass(frozen=True)
class Wishes:
    """What the user and git have said about how to repair."""

    given: Mapping[str, str] = field(default_factory=dict)  # new names, spelled as in [renames]
    moved: Mapping[str, str] = field(default_factory=dict)  # new paths, by git's rename detection
    playbook: str | None = None  # its path from the checkout
    prefer_renames: bool = False
    possible: bool = False  # also for jobs that the live release can queue, though none waits
    _consulted: set[str] = field(default_factory=set)

    def new_name(self, old: str) -> str | None:
        self._consulted.add(old)
        return self.given.get(old)

    def unused(self) -> list[str]:
        return [old for old in self.given if old not in self._consulted]


@dataclass
class RepairContext:
    """What a repair is given: both releases, the draft to edit, and the user's wishes."""

    live: Side
    candidate: Side  # with the draft, as it stood when last audited
    draft: Draft
    wishes: Wishes
    findings: Collection[Finding]  # all that are to be repaired

    @property
    def releases(self) -> tuple[Side, Side]:
        return self.live, self.candidate

    @property
    def may_run_on_php_7(self) -> bool:
        """The PHP that runs the copy does not tell, since the hosts may have another."""
        return self.candidate.code.app().laravel < _FIRST_LARAVEL_FOR_PHP_8

    def both(self, name: str) -> tuple[ClassFacts, ClassFacts]:
        old, new = self.live.code.find(name), self.candidate.code.find(name)
        if old is None or new is None:
            raise CannotRepair
        return old, new

    def has_subclasses(self, facts: ClassFacts) -> bool:
        """A class may extend a package's of the same name, as `User` does."""
        find, name = self.candidate.files.lines, short(facts.name)
        aliasing = rf"(?:{re.escape(facts.name)}|(?<![\w\\]){name})\s+as\s+(\w+)"
        for path, line in find(aliasing):
            for alias in re.findall(aliasing, line):
                if path in dict(find(rf"\bextends\s+{alias}\b")):
                    return True
        lines, own = find(rf"\bextends\s+[\w\\]*\b{name}\b"), f"class {name} extends"
        return any(path != facts.file or own not in line for path, line in lines)

    def properties_with(self, rules: Collection[str], name: str) -> set[str | None]:
        return {it.property for it in self.findings if it.class_name == name and it.rule in rules}

    def chosen(self, member: str, *owners: ClassFacts) -> str | None:
        found = (self.wishes.new_name(f"{owner.name}::{member}") for owner in owners)
        return next(filter(None, found), None)
