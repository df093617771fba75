"""The jobs that old code must not queue late, since they would fail or run wrong."""

import shlex
from collections.abc import Collection, Iterable, Sequence

from deploykit.audit.classes.code import Code
from deploykit.backlog.audit import Audit
from deploykit.backlog.payload_rewriter import PayloadRewriter
from deploykit.errors import Refused
from deploykit.events import Notice
from deploykit.fleet.hosts import Fleet
from deploykit.renames.applicable import ApplicableRenames
from deploykit.renames.silent import Silent, silent_harm, suspects
from deploykit.spelling import class_key

_USE_RELOAD = (
    "Set `reload` to the command that reloads the web server's PHP. Or remove the line, and ship "
    "the shim that `deploykit fix --possible` writes."
)
_TWO_RELEASES = "Free the name in this release, and give it to something else in a later one."


def check_silent_renames(
    fleet: Fleet, rewriter: PayloadRewriter, action: str, allow: Collection[str]
) -> list[Silent]:
    """After the audit. Only a deploy is refused: the way back from a bad release stays open."""
    found, playbook = _not_allowed(rewriter, allow), fleet.playbook
    unstoppable = [it for it in found if it.reused or not playbook.reload]
    if unstoppable and action == "deploy":
        ways = dict.fromkeys(_TWO_RELEASES if it.reused else _USE_RELOAD for it in unstoppable)
        flags = " ".join(f"--allow {shlex.quote(it.class_name)}" for it in unstoppable)
        raise Refused(
            f"Old code can still queue jobs after the switch. {_harms(unstoppable)}",
            fix=f"{' '.join(ways)} If nothing can queue one just then, pass {flags}.",
        )
    if unstoppable:
        fleet.emit(Notice(f"Nothing stops the web server's old code. {_harms(unstoppable)}"))
    if found and playbook.queue.let_finish:
        text = f"No job is left to finish, since it could queue another. {_harms(found)}"
        fleet.emit(Notice(text))
    return found


def classes_at_risk(auditor: Audit, silent: Sequence[Silent], allow: Collection[str]) -> set[str]:
    """Those that old code must not queue after the resume, when nothing parks or renames them."""
    rewriter = auditor.rewriter
    names, live, target = rewriter.names, rewriter.live, rewriter.target
    found = {*auditor.classes_at_risk, *(it.class_name for it in silent)}
    if rewriter and live:
        asked = _without(allow, {*suspects(names), *names.classes})
        lost = rewriter.work_out(lambda name: _needs_renaming(name, names, live, target), asked)
        found.update(name for name in asked if lost[name])
    return found


def _needs_renaming(name: str, names: ApplicableRenames, live: Code, target: Code) -> bool:
    old, new = live.find(name), target.find(name)
    if old is None or new is None:
        return old is not None and names.class_name(name) != name
    keys = (it.key for it in old.properties if not (it.static or it.virtual))
    moved = any(names.key(name, key) != key and key not in new.former_keys for key in keys)
    return moved or any(names.case(name, case) != case for case in old.cases)


def _without(allow: Collection[str], names: Iterable[str]) -> list[str]:
    allowed = {class_key(name) for name in allow}
    return sorted(name for name in names if name.lower() not in allowed)


def _not_allowed(rewriter: PayloadRewriter, allow: Collection[str]) -> list[Silent]:
    names, live, target = rewriter.names, rewriter.live, rewriter.target
    if not (rewriter and live):
        return []
    asked = _without(allow, suspects(names))
    found = rewriter.work_out(lambda name: silent_harm(name, names, live, target), asked)
    return [it for name in asked if (it := found[name])]


def _harms(silent: Sequence[Silent]) -> str:
    first, more = silent[0], len(silent) - 1
    others = f" The like goes for {more} more." if more else ""
    return f"A late job with {first.class_name} would not fail, but {first.harm}.{others}"
