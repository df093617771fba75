"""The renames under which a job that old code queues too late would run wrong, and not fail."""

from typing import NamedTuple

from deploykit.audit.classes.code import Code, Property
from deploykit.audit.possible import possible_shapes
from deploykit.audit.verdicts import judge
from deploykit.findings import Severity
from deploykit.renames.applicable import ApplicableRenames


class Silent(NamedTuple):
    """A class whose late jobs would run wrong without failing."""

    class_name: str  # on the live release
    harm: str  # what would become of a job that holds it
    reused: bool = False  # then the jobs of the two releases cannot be told apart


def suspects(names: ApplicableRenames) -> list[str]:
    """The live classes that the audit has met, or that a line names."""
    named = {it for stage in names.stages for it in stage.classes if not it.endswith("\\")}
    for stage in names.stages:
        back = stage.reversed()
        named.update(it for owner, _ in stage.members for it in (owner, back.class_name(owner)))
    return sorted({*named, *names.owners, *(it.partition("::")[0] for it in names.reused)})


def silent_harm(name: str, names: ApplicableRenames, live: Code, target: Code) -> Silent | None:
    """Raises NotYetKnown."""
    old, new = live.find(name), target.find(name)
    if old is None or new is None or new.kind not in ("class", "enum"):
        return None  # such a job fails, and is queued again
    stored = (it for it in old.properties if not (it.static or it.virtual))
    moved = [(it, key) for it in stored if (key := names.key(name, it.key)) != it.key]
    for case in old.cases:  # so that `reused` knows of them
        names.case(name, case)
    if names.class_name(name) != name and name in names.reused:
        if old.digests == new.digests:
            return None  # the old class was only kept beside its successor
        return Silent(name, "run as the class that has its name now", reused=True)
    for label in names.reused:
        if label.startswith(f"{name}::"):
            member = label.partition("::")[2]
            return Silent(name, f"run with the {member} that has this name now", reused=True)
    for field, key in moved:
        heir = next((it for it in new.properties if it.key == key), None)
        shimmed = field.key in new.former_keys
        if heir and not shimmed and (_starts_set(heir) or _is_forgiven(name, live, target)):
            return Silent(name, f"run without its value of ${field.name}")
    return None


def _starts_set(found: Property) -> bool:
    return found.type is None or found.default is not None


def _is_forgiven(name: str, live: Code, target: Code) -> bool:
    """Whether the code reads a property that is not set without an error, as `??` does."""
    verdicts = [judge(shape, target, live) for shape in possible_shapes(name, live)]
    problems = (it for verdict in verdicts for it in verdict.new_for_some_value())
    return any(it.name == name and it.severity is Severity.CHANGES for it in problems)
