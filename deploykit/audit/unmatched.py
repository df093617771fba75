"""What to say of a --park or --allow that names nothing."""

import shlex
from collections.abc import Collection, Iterable, Iterator, Sequence

from deploykit.audit.parking_policy import subject
from deploykit.findings import Finding
from deploykit.spelling import class_key, nearest_class


def allowed_in_vain(
    allow: Iterable[str],
    findings: Sequence[Finding],
    *,
    also: Collection[str] = (),
    watched: Collection[str] = (),
) -> Iterator[str]:
    """The flag also answers for the classes in `also`, and excuses `watched` ones."""
    known = {class_key(it) for it in (*map(subject, findings), *also)}
    for name in dict.fromkeys(allow):
        if class_key(name) not in known:
            is_job = class_key(name) in map(class_key, watched)
            effect = " It only lets that class fail during the watch." * is_job
            hint = _hint(name, findings, () if is_job else (*also, *watched))
            yield f"--allow {name} matches no finding.{effect}{hint}"


def parked_in_vain(unmatched: Iterable[str], findings: Sequence[Finding]) -> Iterator[str]:
    for name in unmatched:
        yield f"--park {name} matches no waiting job that would be harmed.{_hint(name, findings)}"


def _hint(name: str, findings: Sequence[Finding], others: Sequence[str] = ()) -> str:
    named = [it for it in map(subject, findings) if class_key(it) != class_key(name)]
    blocking = list(dict.fromkeys(subject(it) for it in findings if it.blocks()))
    if len(named) == len(findings) and (
        guess := nearest_class(name, named) or nearest_class(name, others)
    ):
        return f" Did you mean {shlex.quote(guess)}?"
    listed = ", ".join(map(shlex.quote, blocking[:5]))
    return f" What blocks is {listed}." if blocking else ""
