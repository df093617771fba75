"""Values that would be lost, for a job whose own release is no longer there to compare."""

from collections.abc import Iterable, Iterator

from deploykit.audit.classes.code import Code, Property
from deploykit.audit.classes.restoring import Restored
from deploykit.audit.payloads.problems import Problem
from deploykit.audit.payloads.shapes import Instance, Shape
from deploykit.audit.rules.context import RuleContext
from deploykit.findings import Severity
from deploykit.php.unserialize import unmangle


class _Scene(RuleContext):
    def in_question(self, before: Restored | None, after: Restored) -> Iterable[str]:
        return [heir.name for heir in _heirs(after)]


def stray_values(shape: Shape, code: Code) -> Iterator[Problem]:
    """A value that no property takes, beside one that is read and gets none. Raises NotYetKnown."""
    context = _Scene(shape, code, None)
    for after in filter(None, map(context.after, context.parts(Instance))):
        name = after.instance.name
        if read := [it for it in _heirs(after) if context.trace().strongest(name, it.key)]:
            stray = unmangle(min(filter(None, after.left_over)))[1]
            yield Problem(
                "lost-value",
                Severity.CHANGES,
                name,
                f"It would run without its value of ${stray}, which no property takes, "
                f"and read the default of ${read[0].name}.",
                "If one replaces the other, say so in [renames].",
                property=stray,
            )


def _heirs(after: Restored) -> list[Property]:
    """The properties that a stray value may have been meant for."""
    if after.way == "custom" or not any(after.left_over):
        return []
    return [it.property for it in after.slots if it.key is None and not it.property.virtual]
