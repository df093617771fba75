"""Looking at hosts without the lock. Each stands alone, so one that is down hides no other."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import msgspec

from deploykit.agent import steps
from deploykit.agent.client import StepFailed
from deploykit.app.client import ProbeError
from deploykit.errors import DeploykitError, Refused
from deploykit.events import Emit
from deploykit.fleet.freeze import Freeze, parse_freeze, read_freeze
from deploykit.fleet.holds import SafetyHold, parse_holds, read_holds
from deploykit.fleet.hosts import Fleet, connected, hosts_without, in_parallel
from deploykit.fleet.records import Actor, parse_records, read_recent
from deploykit.fleet.site import Site
from deploykit.playbook import HostSpec, Playbook
from deploykit.pools.inspecting import inspect
from deploykit.releases.deployer import lock_file
from deploykit.releases.paths import SitePaths
from deploykit.releases.replies import said, script

# Trying the lock, even for a moment, could turn a deploy away. The kernel lists who holds it.
_GLANCE = r"""
inode=$(stat -c %i "$lock" 2> /dev/null) &&
  grep -q "FLOCK .*WRITE .*:$inode " /proc/locks && say holder "$(cat "$lock")"
[ ! -f "$deployers" ] || say deployer "$(cat "$deployers")"
if [ -L "$root/current" ]; then say switched "$(stat -c %Y "$root/current")"; fi
say now "$(date +%s)"
"""


class Holder(msgspec.Struct, frozen=True, kw_only=True):
    """Who has a host's lock."""

    host: str
    action: str
    who: str
    since: str | None = None  # in UTC, as ISO 8601
    id: str | None = None


class HostObserver:
    """One host, whose connection is kept from look to look, and opened again if it was lost."""

    def __init__(self, playbook: Playbook, spec: HostSpec, emit: Emit) -> None:
        self.name = spec.host
        self.error: DeploykitError | None = None  # why the last look failed
        self.holder: Holder | None = None
        self.holds: list[SafetyHold] = []
        self.freeze: Freeze | None = None
        self.switched: int | None = None  # like `now`, by the host's clock
        self.now = 0
        self.boots = False  # whether `site` has settings and a store, if only an earlier release's
        self.site: Site
        self.fleet: Fleet
        self._connect = partial(connected, playbook, [spec], emit)
        self._open: ExitStack | None = None
        self._era: object = None

    def look(self) -> None:
        try:
            self._look()
        except (StepFailed, ProbeError) as error:
            self._fail(Refused(f"On {self.name}: {error}", fix="Check the host, then try again."))
        except DeploykitError as error:
            self._fail(error)
        else:
            self.error = None

    def close(self) -> None:
        opened, self._open, self._era = self._open, None, None
        if opened:
            opened.close()

    def _fail(self, error: DeploykitError) -> None:
        self.error, self.boots = self.fleet.mask.error(error) if self._open else error, False
        self.close()

    def _look(self) -> None:
        if self._open is None:
            stack = ExitStack()
            self.fleet = stack.enter_context(self._connect())
            self._open = stack
        [host] = self.fleet.hosts
        seen: list[Any] = host.look(
            glance(host.paths),
            steps.run(read_recent(host.paths)),
            read_holds(host.paths),
            read_freeze(host.paths),
            *([self.site.processes.step()] if self._era else []),
        )
        glanced, history, holds, freeze, *rows = seen
        self.freeze = parse_freeze(freeze)
        records = parse_records(history["output"])
        self._take_in(glanced["output"])
        # A run writes its holds in advance, and lifts them itself unless something goes wrong.
        running = self.holder and (self.holder.who, self.holder.since)
        self.holds = [it for it in parse_holds(self.name, holds) if (it.who, it.since) != running]
        # The app is booted again only when its code or its settings may have changed.
        era = host.survey.current, self.switched, self.holder
        if era == self._era and self.site.works:
            self.site.records = records
            self.site.processes.saw(rows[0])
        else:
            self._boot()
        self._era = era
        for pool in self.site.pools if self.boots else ():
            pool.ask_about_processes(self.site.store)

    def _boot(self) -> None:
        [site] = inspect(self.fleet)
        host, boots = site.host, site.has_settings
        earlier = [it for it in host.survey.releases if it.ever_live and it.name != site.live]
        if not boots and earlier:  # it shares the .env, so it reaches the same stores
            with suppress(ProbeError):
                site.use_store_of(host.paths.release(earlier[-1].name))
                boots = True
        site.processes.place_strangers()
        self.site, self.boots = site, boots

    def _take_in(self, output: str) -> None:
        survey = self.fleet.hosts[0].survey
        moved = survey.releases[0].built if survey.in_place else None
        self.switched = next((int(at) for (at,) in said(output, "switched")), moved)
        self.now = next((int(at) for (at,) in said(output, "now")), 0)
        self.holder = holder_in(self.name, output)


def holder_in(host: str, output: str) -> Holder | None:
    """In what `glance` has printed."""
    ours = (_holder(host, text) for (text,) in said(output, "holder"))
    deployers = (
        Holder(host=host, action="Deployer run", who=who.strip() or "an unnamed user")
        for (who,) in said(output, "deployer")
    )
    return next(ours, None) or next(deployers, None)


def glance(paths: SitePaths) -> steps.Step:
    lock = f"{paths.state}/lock"
    return steps.run(script(_GLANCE, lock=lock, deployers=lock_file(paths), root=paths.root))


def _holder(host: str, text: str) -> Holder:
    try:
        actor = msgspec.json.decode(text, type=Actor)
    except msgspec.DecodeError:  # it has only just taken the lock
        return Holder(host=host, action="deploy", who="someone")
    return Holder(host=host, action=actor.action, who=actor.who, since=actor.since, id=actor.id)


@contextmanager
def observing(
    playbook: Playbook, skipped: Sequence[str], emit: Emit
) -> Iterator[list[HostObserver]]:
    """Each has been looked at once. Raises only if none could be."""
    posts = [HostObserver(playbook, spec, emit) for spec in hosts_without(playbook, skipped)]
    try:
        in_parallel(HostObserver.look, posts)
        if all(errors := [post.error for post in posts]) and errors[0]:
            raise errors[0]
        yield posts
    finally:
        in_parallel(HostObserver.close, posts)


def booted(posts: Sequence[HostObserver]) -> list[HostObserver]:
    """Those through which the app's stores can be reached. A live release that works is first."""
    return sorted((post for post in posts if post.boots), key=lambda post: not post.site.works)
