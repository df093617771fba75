"""Finds a change to the checkout with which the audit passes the waiting jobs."""

from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import SpooledTemporaryFile, TemporaryDirectory

from msgspec import Struct
from msgspec.structs import replace

from deploykit.audit.unmatched import allowed_in_vain
from deploykit.backlog.audit import CANDIDATE
from deploykit.errors import Refused
from deploykit.events import Audited, Emit, Notice, step
from deploykit.playbook import Playbook
from deploykit.releases.recipe import COMPOSER_INSTALL
from deploykit.repairs.context import Wishes
from deploykit.spelling import count
from deploykit.workflows.auditing.local import app_folder, local_rig
from deploykit.workflows.auditing.rig import Rig
from deploykit.workflows.fixing.bench import Bench
from deploykit.workflows.fixing.checkout import Checkout
from deploykit.workflows.fixing.search import Search

_JOBS_IN_MEMORY = 16 << 20  # bytes; more go to a file that has no name


class Fix(Struct, frozen=True, kw_only=True):
    repairs: tuple[str, ...] = ()  # each in a sentence
    diff: str = ""
    files: tuple[str, ...] = ()
    repaired: int = 0  # waiting jobs
    still_blocked: int = 0  # findings
    seen: bool = False  # the user was shown the change, and asked
    written: bool = False

    @property
    def blocked(self) -> bool:
        return self.still_blocked > 0


def fix(
    candidate: Path,
    *,
    live: Path | None = None,
    playbook: Playbook | None = None,
    given: Mapping[str, str] | None = None,
    prefer_renames: bool = False,
    possible: bool = False,
    allow: Collection[str] = (),
    write: bool = False,
    agree: Callable[[Fix], bool] | None = None,
    emit: Emit,
) -> Fix:
    """The jobs are those of the checkout `live`, or else those on the playbook's hosts."""
    checkout = Checkout(app_folder(candidate, CANDIDATE), playbook.file if playbook else None)
    wishes = Wishes(given or {}, checkout.moved(), checkout.playbook, prefer_renames, possible)
    with SpooledTemporaryFile(_JOBS_IN_MEMORY) as spool, ExitStack() as stack:
        rig, twin = _set_up(checkout, live, playbook, stack, emit)
        with step(emit, "audit") as auditing:
            renames = playbook.renames if playbook else {}
            bench = Bench(rig, twin, spool, wishes, renames, allow)
            search = Search(bench, checkout.read, emit)
            best = start = search.start
            auditing.detail = f"{count(start.report.jobs, 'job')} read"
        if start.harm:
            with step(emit, "repair") as repairing:
                best = search.run()
                repairing.detail = f"{count(len(best.repairs), 'repair')} that the audit passes"
    for text in allowed_in_vain(allow, start.report.findings):
        emit(Notice(text))
    for name in wishes.unused():
        emit(Notice(f"--rename names {name}, which no blocked job needs. Check its spelling."))
    emit(Audited(search.explained(best.report)))
    found = Fix(
        repairs=tuple(best.repairs),
        diff=best.draft.diff(),
        files=tuple(best.draft.files),
        repaired=sum(isinstance(job, bytes) for job in start.harm.keys() - best.harm.keys()),
        still_blocked=sum(it.blocks() for it in best.report.findings),
    )
    if found.files and agree and not write:
        write, found = agree(found), replace(found, seen=True)
    if not (found.files and write):
        return found
    checkout.write(best.draft.files)
    return replace(found, written=True)


def _set_up(
    checkout: Checkout, live: Path | None, playbook: Playbook | None, stack: ExitStack, emit: Emit
) -> tuple[Rig, Callable[[], str]]:
    copy = Path(stack.enter_context(TemporaryDirectory(prefix="deploykit-"))).resolve() / "checkout"

    def mirrored() -> str:
        checkout.mirror(copy)
        return str(copy)

    if live is not None:
        return stack.enter_context(local_rig(live, checkout.root, emit)), mirrored
    from deploykit.workflows.auditing.remote import remote_rig  # only now is SSH needed

    # Only on a host does the checkout get the real .env, with its keys and connections.
    assert playbook is not None
    checkout.export(copy, built=playbook.artifact is not None)
    if playbook.build is None and playbook.artifact is None:
        playbook = replace(playbook, build=(COMPOSER_INSTALL,) * (copy / "composer.json").is_file())
    playbook = replace(playbook, artifact=copy)
    rig = stack.enter_context(remote_rig(playbook, playbook.ref, emit, needs_assets=False))
    if rig.live is None:
        raise Refused(
            "No working release is live, so there is no old code to compare the checkout with.",
            fix="Give a checkout of the code that queued the jobs: --live DIR.",
        )
    return rig, lambda: rig.folder
