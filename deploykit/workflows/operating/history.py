"""History: the runs that the hosts have on record, and what each printed. It takes no lock."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from msgspec import Struct
from msgspec.structs import replace

from deploykit.agent import steps
from deploykit.errors import DeploykitError, Refused
from deploykit.events import Emit, Notice
from deploykit.fleet.history import Deploy, deploys
from deploykit.fleet.hosts import Fleet, connected, hosts_without, in_parallel
from deploykit.fleet.records import parse_records, read_last
from deploykit.fleet.transcript import Line, Transcript, parse_transcript, read_transcript
from deploykit.playbook import HostSpec, Playbook
from deploykit.workflows.observers import Holder, glance, holder_in

USUAL = 20
MOST = 200
LAST = "last"  # as an id


class History(Struct, frozen=True, kw_only=True):
    deploys: tuple[Deploy, ...]  # newest first
    lock: Holder | None = None  # a run with no outcome is still going on if it has this
    transcript: Transcript | None = None  # of the one run that was asked for


def history(
    playbook: Playbook,
    run: str | None = None,
    *,
    limit: int = USUAL,
    skip_hosts: Sequence[str] = (),
    emit: Emit,
) -> History:
    """`run` is an id, any part of one that no other has, or `last`."""
    if not 1 <= limit <= MOST:
        raise Refused(f"{limit} runs cannot be listed.", fix=f"Ask for 1 to {MOST}.")
    part = "" if run in (None, LAST) else str(run)
    with _those_that_answer(playbook, skip_hosts, emit) as fleets:
        seen = in_parallel(lambda fleet: _look(fleet, limit, part), fleets)
        found = deploys(record for text, _ in seen for record in parse_records(text))[:limit]
        lock = next((holder for _, holder in seen if holder), None)
        if run is None:
            return History(deploys=tuple(found), lock=lock)
        one = _the_one(found[:1] if run == LAST else found, run)
        # An automatic rollback is a part of its deploy's output.
        return History(deploys=(one,), lock=lock, transcript=_read(fleets, one.undoes or one.id))


@contextmanager
def _those_that_answer(
    playbook: Playbook, skipped: Sequence[str], emit: Emit
) -> Iterator[list[Fleet]]:
    """Every host has a copy, so one that is down hides nothing."""

    def reach(spec: HostSpec) -> Fleet | DeploykitError:
        try:
            fleet = stacks[spec].enter_context(connected(playbook, [spec], emit))
            fleet.hosts[0].agent.send().result()
        except DeploykitError as error:
            return error
        return fleet

    stacks = {spec: ExitStack() for spec in hosts_without(playbook, skipped)}
    try:
        reached = in_parallel(reach, stacks)
        errors = [it for it in reached if isinstance(it, DeploykitError)]
        if len(errors) == len(reached):
            raise errors[0]
        for error in errors:
            emit(Notice(error.cause))
        yield [it for it in reached if isinstance(it, Fleet)]
    finally:
        in_parallel(ExitStack.close, stacks.values())  # each waits for a round trip


def _look(fleet: Fleet, limit: int, part: str) -> tuple[str, Holder | None]:
    [host] = fleet.hosts
    read = steps.run(read_last(host.paths, limit, containing=part))
    records, lock = host.agent.send(read, glance(host.paths)).result()
    return records["output"], holder_in(host.name, lock["output"])


def _the_one(found: Sequence[Deploy], run: str) -> Deploy:
    if len(found) == 1:
        return found[0]
    cause = (
        f"{len(found)} runs have {run!r} in their id." if found else f"No run is called {run!r}."
    )
    raise Refused(cause, fix="`deploykit history` lists the ids.")


def _read(fleets: Sequence[Fleet], run_id: str) -> Transcript:
    """The fullest copy, and then what each host printed on its own."""

    def read(fleet: Fleet) -> Transcript:
        [host] = fleet.hosts
        [ran] = host.agent.send(steps.run(read_transcript(host.paths, run_id))).result()
        return parse_transcript(ran["output"])

    copies = in_parallel(read, fleets)
    fullest = max(copies, key=lambda it: (bool(it.error or it.outcome), len(it.lines)))
    alone = [
        Line("output", fleet.mask(text), fleet.hosts[0].name)
        for fleet, copy in zip(fleets, copies, strict=True)
        for text in copy.alone
    ]
    return replace(fullest, lines=[*fullest.lines, *alone], alone=[])
