"""From a ref to a built release on every host."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from secrets import token_hex

from msgspec.structs import replace

from deploykit.agent import steps
from deploykit.agent.client import Reply, ran
from deploykit.agent.steps import CANDIDATE
from deploykit.errors import Refused
from deploykit.events import Notice, Progress
from deploykit.fleet.hosts import Fleet, Host
from deploykit.layouts.flushes import names_scripts
from deploykit.layouts.kinds import layout_of
from deploykit.layouts.upload import upload
from deploykit.layouts.writers import Writers
from deploykit.releases import env_reads
from deploykit.releases.failures import explain
from deploykit.releases.git import Repository, chosen_commit, fetch_ref, subject_of, taken_names
from deploykit.releases.installs import reusing
from deploykit.releases.paths import Release
from deploykit.releases.recipe import Command, build_commands
from deploykit.releases.replies import said
from deploykit.releases.scripts import command
from deploykit.shell import Ran, Script

Guard = Callable[[Host, Release, str], dict[str, str]]

_STATE = "Nothing was switched, and the queues were not touched."
_RETRY = "Correct what the output shows, then deploy again."


def resolve(fleet: Fleet, ref: str, *, scratch: bool = False) -> Release:
    """What is to be built, and under which name."""
    layout = layout_of(fleet)
    layout.adapt_playbook()
    if fleet.playbook.artifact:
        commit, digest = fleet.artifact.commit, fleet.artifact.digest
        outputs = fleet.each(
            lambda host: run_own(fleet, host, taken_names(host.paths), doing="Listing the releases")
        )
    else:
        (commit, outputs), digest = _fetch(fleet, ref, fleet.hosts), ""
    name = f"scratch-{token_hex(6)}" if scratch else layout.next_name(outputs)
    return Release(name, commit, scratch, digest, subject="" if digest else subject_of(outputs[0]))


def rebuild(fleet: Fleet, release: Release, hosts: Sequence[Host], guard: Guard) -> None:
    """Builds a release on the hosts that lack it, from the same code as on the others."""
    layout_of(fleet).adapt_playbook()
    known = (it for host in fleet.hosts for it in host.survey.releases if it.name == release.name)
    digest = next((it.artifact for it in known), "")
    lacking = f"{', '.join(host.name for host in hosts)} lacks release {release.name}"
    if digest and not (fleet.playbook.artifact and fleet.artifact.digest == digest):
        given = f"is not {fleet.playbook.artifact}" if fleet.playbook.artifact else "was not given"
        raise Refused(
            f"{lacking}, which came from an artifact (commit {release.commit[:10]}) that {given}.",
            fix="Run `deploykit recover --artifact PATH` with that build, or deploy another.",
        )
    if not digest and not (fleet.playbook.repository and release.commit):
        raise Refused(f"{lacking}, and its code cannot be fetched.", fix="Run `deploykit deploy`.")
    if not digest:
        _fetch(fleet, release.commit, hosts)
    build(fleet, Release(release.name, release.commit, artifact=digest), hosts, guard)


def _fetch(fleet: Fleet, ref: str, hosts: Sequence[Host]) -> tuple[str, list[str]]:
    """The first host's answer counts, so a push meanwhile splits nothing."""
    repository = Repository(fleet.playbook.repository)

    def fetch(host: Host) -> str:
        script = fetch_ref(host.paths, repository, ref)
        return run_own(
            fleet,
            host,
            replace(script, env=fleet.playbook.env | script.env),
            doing=f"Fetching {ref!r} from {repository.url}",
            fix="Check `repository` in the playbook, and that the host can reach it.",
        )

    fleet.emit(Progress(f"fetching {ref}"))
    outputs = fleet.each(fetch, hosts)
    return chosen_commit(outputs[0], repository, ref), outputs


def build(
    fleet: Fleet,
    release: Release,
    hosts: Sequence[Host] | None = None,
    guard: Guard | None = None,
    *,
    boot: bool = False,
) -> None:
    """`guard` may refuse a command, and gives what to add to its environment.

    With `boot`, each host goes straight on to boot the release as the candidate.
    """
    fleet.each(lambda host: _build_on(fleet, host, release, guard, boot), hosts)


def _build_on(fleet: Fleet, host: Host, release: Release, guard: Guard | None, boot: bool) -> None:
    playbook, paths, layout = fleet.playbook, host.paths, layout_of(fleet)
    if release.artifact:
        upload(fleet, host, release)
    fleet.emit(Progress(f"{host.name}: checking out {release.commit[:10]}"))
    looking = None if release.scratch or layout.overwrites else Writers(fleet, host)
    prepared = run_own(fleet, host, layout.prepare(host, release), doing="Checking out the code")
    new_env = any(said(prepared, "new-env"))
    if new_env:
        _notice(fleet, host, f"{paths.shared}/.env is new. Put the app's settings in it.")
    commands = _plan(fleet, host, release, prepared)
    host.writers = looking.find(prepared) if looking else None

    row = _Row(fleet, host, len(commands))
    live = None if release.clean_install else paths.current
    for step in commands:
        if guard and names_scripts(step.label):
            row.wait()  # the guard reads them, and an earlier command may write them
        env = playbook.env | (guard(host, release, step.label) if guard else {})
        text = step.text if layout.overwrites else reusing(step.text, live)
        row.add(step.label, command(paths, release, host.spec, text, env))
    script = layout.finish(host, release, host.writers or (), new_env)
    finished = host.agent.send(steps.in_turn(row.name, steps.run(script)))
    if boot:
        host.agent.boot_ahead(CANDIDATE, paths.folder(release), after=row.name)
    row.wait()
    _heed(fleet, host, ran(finished), layout.finishing)


@dataclass
class _Row:
    """Build commands. Each is sent ahead, and the host starts it once the last has worked."""

    fleet: Fleet
    host: Host
    total: int
    name: str = field(default_factory=token_hex)
    _sent: list[tuple[str, Reply]] = field(default_factory=list)
    _done: int = 0

    def add(self, label: str, script: Script) -> None:
        run = steps.in_turn(self.name, steps.run(script, stream=True))
        self._sent.append((label, self.host.agent.send(run, on_line=self.host.print)))

    def wait(self) -> None:
        fleet, host = self.fleet, self.host
        for label, reply in self._sent[self._done :]:
            fleet.emit(Progress(f"{host.name}: {fleet.mask(label)}", self._done, self.total))
            _require(fleet, host, ran(reply), f"The build command `{label}`", _RETRY)
            self._done += 1


def _plan(fleet: Fleet, host: Host, release: Release, prepared: str) -> list[Command]:
    cache = fleet.playbook.build is not None or env_reads.may_cache(
        prepared, first_deploy=not any(it.survey.current for it in fleet.hosts)
    )
    if read := env_reads.new_read(prepared):
        _notice(fleet, host, f"the config is left uncached, because {read}. Move that to config/.")
    try:
        return build_commands(
            fleet.playbook.build, prepared, prebuilt=bool(release.artifact), cache_config=cache
        )
    except Refused as error:
        raise Refused(f"On {host.name}: {error.cause}", fix=error.fix, state=_STATE) from None


def run_own(fleet: Fleet, host: Host, script: Script, *, doing: str, fix: str = _RETRY) -> str:
    """Runs a script of our own, whose output is for us and not for the terminal."""
    return _heed(fleet, host, host.agent.run(script), doing, fix)


def _heed(fleet: Fleet, host: Host, result: Ran, doing: str, fix: str = _RETRY) -> str:
    for sentences in said(result.output, "notice"):
        _notice(fleet, host, " ".join(sentences))
    _require(fleet, host, result, doing, fix)
    return result.output


def _require(fleet: Fleet, host: Host, result: Ran, doing: str, fix: str) -> None:
    if result.status != 0:
        error = explain(result, host=host.name, doing=fleet.mask(doing), fix=fix, state=_STATE)
        error.output = fleet.mask(error.output)  # only now, or it could garble the script's answer
        raise error


def _notice(fleet: Fleet, host: Host, text: str) -> None:
    fleet.emit(Notice(f"On {host.name}: {text}"))
