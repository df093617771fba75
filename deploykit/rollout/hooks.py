"""The playbook's hooks: where each runs, and what it is told."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass

from deploykit.agent import steps
from deploykit.agent.client import StepFailed
from deploykit.agent.plans import Phase
from deploykit.agent.steps import Step
from deploykit.errors import Abandoned, DeploykitError
from deploykit.events import Progress, step
from deploykit.fleet.hosts import Fleet, Host
from deploykit.fleet.records import Actor
from deploykit.fleet.relay import Relay
from deploykit.playbook import Hook
from deploykit.releases.paths import Release
from deploykit.releases.replies import last_lines
from deploykit.releases.scripts import command
from deploykit.shell import Script
from deploykit.transport import in_thread

HOOKS = {
    Phase.BEFORE_SWITCH: ("before_switch",),
    Phase.AFTER_SWITCH: ("reload", "after_switch"),
    Phase.AFTER_RESUME: ("after_resume",),
}
_OUTCOMES = {"on_success": "success", "on_failure": "failure"}
_LONGEST_CAUSE = 4000


@dataclass
class HookRunner:
    fleet: Fleet
    actor: Actor
    release: Release | None = None  # until the ref is resolved
    after_failure: bool = False  # the run takes back a deploy, so however it ends is no success
    error: DeploykitError | None = None  # once the run has failed

    def __post_init__(self) -> None:
        self._previous = {host: host.survey.current or "" for host in self.fleet.hosts}

    def at(self, point: str) -> Sequence[Hook]:
        playbook = self.fleet.playbook
        hooks: Sequence[Hook] = getattr(playbook if point == "reload" else playbook.hooks, point)
        return hooks

    def run(
        self, point: str, *, despite_lost_hosts: bool = False, only_local: bool = False
    ) -> bool:
        """Runs the hooks one after another, each on its hosts at once. False if there are none."""
        if not self.at(point):
            return False
        with step(self.fleet.emit, "hooks") as running:
            running.detail = point
            self.fleet.emit(Progress(point))
            for number, hook in enumerate(self.at(point)):
                if not despite_lost_hosts:
                    self.fleet.require_every_host()
                if hook.local:
                    self._run_here(point, hook)
                elif not only_local:
                    self._run_on_hosts(point, number, hook)
        return True

    def steps_in(self, phase: Phase, host: Host) -> list[Step]:
        return [step for point in HOOKS.get(phase, ()) for step in self.steps_for(host, point)]

    def steps_for(self, host: Host, point: str) -> list[Step]:
        """For an agent that is left alone. A hook that has started already is not run again."""
        return [
            self._step(host, point, number, hook)
            for number, hook in enumerate(self.at(point))
            if host in self._hosts(point, hook)
        ]

    def variables(self, point: str, host: Host | None) -> dict[str, str]:
        release, first = self.release, host or self.fleet.hosts[0]
        error, success = self.error, "0" if point == "on_success" else ""
        cause = self.fleet.mask(error.cause)[:_LONGEST_CAUSE] if error else ""
        return self.fleet.playbook.env | {
            "DEPLOYKIT_ID": self.actor.id,
            "DEPLOYKIT_ACTION": self.actor.action,
            "DEPLOYKIT_OUTCOME": _OUTCOMES.get(point, "pending"),
            "DEPLOYKIT_CAUSE": cause.replace("\0", ""),
            "DEPLOYKIT_EXIT_CODE": str(int(error.exit_code)) if error else success,
            "DEPLOYKIT_USER": self.actor.who,
            "DEPLOYKIT_PLAYBOOK": self.fleet.playbook.file.stem,
            "DEPLOYKIT_HOST": host.name if host else "",
            "DEPLOYKIT_RELEASE": release.name if release else "",
            "DEPLOYKIT_RELEASE_PATH": first.paths.folder(release) if release else "",
            "DEPLOYKIT_COMMIT": release.commit if release else "",
            "DEPLOYKIT_PREVIOUS_RELEASE": self._previous[first],
        }

    def _hosts(self, point: str, hook: Hook) -> list[Host]:
        # A host that we have lost may run its share alone, but never that of an outcome.
        hosts = [
            host
            for host in self.fleet.hosts
            if not (hook.local or (point in _OUTCOMES and host.agent.lost))
            and (not hook.roles or set(hook.roles) & set(host.spec.roles))
        ]
        return hosts[:1] if hook.once else hosts

    def _step(self, host: Host, point: str, number: int, hook: Hook) -> Step:
        release, env = self.release or Release("", ""), self.variables(point, host)
        script = command(host.paths, release, host.spec, hook.run, env)
        if point == "on_failure":  # the release may never have been unpacked
            enter = 'cd "${DEPLOYKIT_RELEASE_PATH:-/nonexistent}" 2>/dev/null || :\n'
            script = Script(enter + script.text, host.paths.root, script.env)
        run = steps.run(script, stream=True, check=True)
        return steps.once(f"{self.actor.id} {point} {number}", run)

    def _run_on_hosts(self, point: str, number: int, hook: Hook) -> None:
        replies = {
            host: host.agent.send(self._step(host, point, number, hook), on_line=host.print)
            for host in self._hosts(point, hook)
        }
        wait(replies.values())
        for host, reply in replies.items():
            if isinstance(error := reply.exception(), StepFailed):
                raise _failed(point, hook, f"on {host.name}", str(error))

    def _run_here(self, point: str, hook: Hook) -> None:
        env = os.environ | self.variables(point, None) | {"DEPLOYKIT_SCRIPT": hook.run}
        with tempfile.TemporaryFile("ab+", buffering=0) as log:
            process = subprocess.Popen(
                ["sh", "-ec", 'eval "unset DEPLOYKIT_SCRIPT; $DEPLOYKIT_SCRIPT"'],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,  # a file would be emptied by `> /dev/stderr`
                bufsize=0,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            assert process.stdout
            copied = in_thread(shutil.copyfileobj, process.stdout, log)
            relay = Relay(self.fleet, log.fileno())
            try:
                relay.follow(process)
            except BaseException:
                with suppress(OSError):
                    os.killpg(process.pid, 9)
                raise
            wait([copied], 0.2)  # something that it left running may keep the pipe open
            relay.finish()
        if process.returncode:
            raise _failed(point, hook, "on this machine", "\n".join(relay.last))


def _failed(point: str, hook: Hook, where: str, output: str) -> Abandoned:
    first_line = hook.run.strip().partition("\n")[0]
    return Abandoned(
        f"The {point} hook `{first_line}` failed {where}.",
        fix="Correct the hook, or what it reports.",
        output=last_lines(output),
    )
