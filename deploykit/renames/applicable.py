"""Renames as they apply to one release, so that a line which has done its work is harmless."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate

from deploykit.audit.analysis.carried import class_name_fields
from deploykit.audit.classes.code import ClassFacts, Code
from deploykit.php.unserialize import unmangle
from deploykit.renames.table import RenameTable


class ApplicableRenames:
    """Gives the names that jobs must have in order to run on the release `target`.

    A name changes if `target` has the new one and lacks the old.
    Where `target` has both, it changes only on the way forward, and if `live` lacks the new one.
    `stages` follow one another, as when a rollback passes several releases. Raises NotYetKnown.
    """

    def __init__(
        self, stages: Sequence[RenameTable], target: Code, live: Code | None = None
    ) -> None:
        self.stages, self._target, self._live = stages, target, live
        self.classes: dict[str, str] = {}  # each one that has come up, and its new name
        self.in_vain: dict[str, str] = {}  # old and new, where `target` has neither
        self.reused: dict[str, str] = {}  # old and new, where `target` has both, and no shim
        self._keys: dict[tuple[str, str], str] = {}
        self._name_fields: dict[str, set[str]] = {}
        self._switched = False

    def after_switch(self) -> "ApplicableRenames":
        """For when `target` queues jobs too: a name that it has reused is then its own."""
        later = ApplicableRenames(self.stages, self._target, self._live)
        later.classes = {old: new for old, new in self.classes.items() if old not in self.reused}
        later.in_vain, later.reused, later._switched = self.in_vain, self.reused, True
        return later

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(word for stage in self.stages for word in stage.words)

    @property
    def owners(self) -> frozenset[str]:
        """The classes in whose objects a key has changed so far."""
        return frozenset(owner for (owner, key), new in self._keys.items() if key != new)

    @property
    def reshaped(self) -> frozenset[str]:
        """The classes that keep their name while a property changes its own."""
        return frozenset(it for it in self.owners if self.classes.get(it, it) == it)

    def class_name(self, name: str) -> str:
        if name not in self.classes:
            names = self._spellings(name)
            new = self._choose(names, _declares)
            if new != name and (kept := self._target.find(name)) and not kept.is_a(new):
                new = self._until_switch(name, name, new)
            if new == name and len(set(names)) > 1:  # an alias is better than nothing
                new = next(filter(self._target.find, names), name)
                if not self._target.load(new):
                    self.in_vain[name] = names[-1]
            self.classes[name] = new
        return self.classes[name]

    def key(self, owner: str, key: str) -> str:
        if (owner, key) not in self._keys:
            self._keys[owner, key] = self._key(owner, key)
        return self._keys[owner, key]

    def case(self, enum: str, case: str) -> str:
        return self._member(enum, case, lambda facts, it: it in facts.cases)

    def class_name_fields(self, owner: str) -> set[str]:
        """The properties in which a job keeps the name of a class that it runs."""
        if owner not in self._name_fields:
            fields = class_name_fields(self.class_name(owner), self._target)
            back = [stage.reversed() for stage in reversed(self.stages)]
            former = (it.member([owner], f"${name}")[1:] for it in back for name in fields)
            self._name_fields[owner] = fields.union(former)
        return self._name_fields[owner]

    def _key(self, owner: str, key: str) -> str:
        scope, name = unmangle(key)
        owner = owner if scope in (None, "*") else str(scope)
        new = self._member(owner, f"${name}", lambda facts, it: bool(facts.property(it[1:])))[1:]
        facts = self._target.find(self.class_name(owner)) if new != name else None
        if facts and (declared := facts.property(new, facts.name)):
            return declared.key  # its visibility may have changed with its name
        return key if scope is None else f"\0{self.class_name(scope)}\0{name}"

    def _member(self, owner: str, name: str, has: Callable[[ClassFacts, str], bool]) -> str:
        if name.lstrip("$") not in self.words:
            return name
        new_owner = self.class_name(owner)
        facts = self._target.find(new_owner)
        if facts is None:
            return name
        owners = [*self._spellings(owner), *facts.parents, *facts.traits]

        def declares(code: Code, it: str) -> bool:
            found = facts if code is self._target else code.find(owner)
            return found is not None and has(found, it)

        names = [*accumulate(self.stages, lambda it, to: to.member(owners, it), initial=name)]
        if names[-1] != name and not any(has(facts, it) for it in names):
            self.in_vain[f"{owner}::{name}"] = f"{new_owner}::{names[-1]}"
        new = self._choose(names, declares)
        reused = new != name and has(facts, name)
        return self._until_switch(f"{owner}::{name}", name, new) if reused else new

    def _until_switch(self, label: str, old: str, new: str) -> str:
        self.reused[label] = new
        return old if self._switched else new

    def _spellings(self, name: str) -> list[str]:
        return list(accumulate(self.stages, lambda it, stage: stage.class_name(it), initial=name))

    def _choose(self, names: Iterable[str], has: Callable[[Code, str], bool]) -> str:
        old, *later = dict.fromkeys(names)
        new = next((name for name in later if has(self._target, name)), old)
        if new == old or not has(self._target, old):
            return new
        forwards = not any(stage.backwards for stage in self.stages)
        return new if forwards and self._live and not has(self._live, new) else old


def _declares(code: Code, name: str) -> bool:
    """An alias does not count: private properties do not survive one."""
    facts = code.find(name)
    return facts is not None and facts.name == name
