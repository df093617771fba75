"""The lines of `[renames]`: what they say, and whether they can be followed both ways."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

_WORD = r"[^\W\d]\w*"
_CLASS = rf"{_WORD}(?:\\{_WORD})*"
_OLD = re.compile(rf"(?P<class>{_CLASS})(?:(?P<namespace>\\)|::(?P<member>\$?{_WORD}))?")
_FORMS = (
    r"Write 'App\Jobs\A' = 'App\Jobs\B' for a class, 'App\Old\' = 'App\New\' for a namespace, "
    r"'App\Jobs\A::$old' = '$new' for a property, or 'App\Status::Old' = 'New' for an enum case."
)


class BadRename(ValueError):
    """A line of `[renames]` that cannot be followed, with the remedy."""

    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(problem)
        self.problem, self.fix = problem, fix


@dataclass(frozen=True)
class RenameTable:
    """The old and new names as written. `ApplicableRenames` picks those that suit a release."""

    classes: Mapping[str, str] = field(default_factory=dict)  # a namespace ends in a backslash
    members: Mapping[tuple[str, str], str] = field(default_factory=dict)  # "$property" or "Case"
    backwards: bool = field(default=False, compare=False)  # they take back what a deploy did

    @classmethod
    def parse(cls, lines: Mapping[str, str], *, checked: bool = True) -> "RenameTable":
        """Raises BadRename. A member's class may go by its old name or its new one."""
        classes: dict[str, str] = {}
        members: dict[tuple[str, str], str] = {}
        for old, new in lines.items():
            owner, member, target = _read_line(old, new)
            earlier = (
                members.setdefault((owner, member), target)
                if member
                else classes.setdefault(owner, target)
            )
            if earlier != target:
                raise _twice(old)
        renames = cls(classes, members)
        if checked:
            renames._check()
        return renames

    def __bool__(self) -> bool:
        return bool(self.classes or self.members)

    def lines(self) -> dict[str, str]:
        return {**self.classes, **{"::".join(old): new for old, new in self.members.items()}}

    def reversed(self) -> "RenameTable":
        return RenameTable(
            {new: old for old, new in self.classes.items()},
            {(owner, new): old for (owner, old), new in self.members.items()},
            backwards=True,
        )

    def class_name(self, name: str) -> str:
        """The most exact line counts, and what has arrived where a line leads stays there."""
        if name in self.classes:
            return self.classes[name]
        if name in self._targets:
            return name
        namespace = name
        while namespace := namespace[: namespace.rfind("\\", 0, -1) + 1]:
            if namespace in self.classes:
                return self.classes[namespace] + name.removeprefix(namespace)
            if namespace in self._targets:
                break
        return name

    def member(self, owners: Iterable[str], name: str) -> str:
        found = (self._members.get((owner, name)) for owner in owners)
        return next(filter(None, found), name)

    @cached_property
    def words(self) -> frozenset[str]:
        """Data that holds none of these has nothing to rename."""
        classes = (old.rstrip("\\").rpartition("\\")[2] for old in self.classes)
        return frozenset([*classes, *(old.lstrip("$") for _, old in self.members)])

    @cached_property
    def _targets(self) -> frozenset[str]:
        return frozenset(self.classes.values())

    @cached_property
    def _members(self) -> dict[tuple[str, str], str]:
        back = self.reversed()
        return {
            (spelling, old): new
            for (owner, old), new in self.members.items()
            for spelling in (back.class_name(owner), self.class_name(owner), owner)
        }

    def _check(self) -> None:
        pairs = list(self.classes.items())
        for (owner, old), new in self.members.items():
            owner = self.class_name(owner)
            pairs.append((f"{owner}::{old}", f"{owner}::{new}"))
        forward: dict[str, str] = {}
        back: dict[str, str] = {}
        for old, new in pairs:
            if forward.setdefault(old, new) != new:
                raise _twice(old)
            if back.setdefault(new, old) != old:
                raise BadRename(
                    f"renames both {back[new]} and {old} to {new}, which a rollback could not "
                    "tell apart.",
                    "Rename one of them in this release and the other in the next.",
                )
        for old, new in pairs:
            if new in forward:
                raise _chain(old, new, forward[new])
        for old, new in self.classes.items():
            others = RenameTable({it: to for it, to in self.classes.items() if it != old})
            if "\\" in new and self._passes_on(others, old, new):
                raise _chain(old, new, others.class_name(new))
            if self._passes_on(others.reversed(), new, old):
                raise _chain(others.reversed().class_name(old), old, new)

    @staticmethod
    def _passes_on(others: "RenameTable", old: str, new: str) -> bool:
        """Whether a line leads into a namespace that moves, from outside it."""
        return others.class_name(new) != new and others.class_name(old) == old


def last_name(stages: Iterable[RenameTable], name: str, member: str = "") -> str:
    """Of a class or one of its members, after one stage and then the next."""
    for stage in stages:
        name, member = stage.class_name(name), stage.member([name], member)
    return f"{name}::{member}" if member else name


def reused_name(stages: Sequence[RenameTable]) -> str | None:
    """One that the stages take from one thing, and leave on another."""
    moves = {}
    for stage in stages:
        for name, member in (*((it, "") for it in stage.classes), *stage.members):
            moves[last_name((), name, member)] = last_name(stages, name, member)
    moved = {old: new for old, new in moves.items() if old != new}
    return min(moved.keys() & moved.values(), default=None)


def _read_line(old: str, new: str) -> tuple[str, str, str]:
    """The class or namespace, its member if the line is about one, and the new name."""
    source = _OLD.fullmatch(old.removeprefix("\\"))
    if source is None:
        raise BadRename(f"has '{old}', which is not a name in PHP.", _FORMS)
    member, target = source["member"] or "", new.removeprefix("\\")
    if member:
        form = rf"\${_WORD}" if member[0] == "$" else _WORD
    else:
        form = _CLASS + (r"\\" if source["namespace"] else "")
    if not re.fullmatch(form, target):
        raise BadRename(f"renames '{old}' to '{new}', which is not a name of its kind.", _FORMS)
    owner = source["class"] + (source["namespace"] or "")
    if target == (member or owner):
        raise BadRename(f"renames '{old}' to itself.", "Correct the line, or remove it.")
    return owner, member, target


def _twice(old: str) -> BadRename:
    return BadRename(f"gives {old} two new names.", "Keep one of the two lines.")


def _chain(first: str, second: str, third: str) -> BadRename:
    return BadRename(
        f"renames {first} to {second}, and {second} to {third}.",
        "If one of these has been deployed, remove its line: a rollback does not need it. "
        "Otherwise name the last name at once, or take two releases to swap names.",
    )
