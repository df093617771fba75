"""The gate: a wrapper around `artisan` in which new workers wait while a lease lasts."""

import base64
from dataclasses import dataclass
from importlib.resources import files

import msgspec

from deploykit.agent import steps
from deploykit.agent.steps import Step
from deploykit.releases.layout import Layout

GATED = "deploykit-gate"  # the process name of a worker that waits in it
BACKUP = ".artisan.ungated"


@dataclass(frozen=True)
class Gate:
    layout: Layout
    releases: tuple[str, ...]  # each one that a worker could start from
    commands: str  # a pattern for the artisan commands that wait
    lease: float
    id: str  # of the deploy, whose own hooks would wait here for ever
    launchers: str  # a pattern for the processes that may start a worker from their own release
    lingers: bool  # whether one is known to, even if it is not running just now

    def close(self) -> list[Step]:
        # The lease is kept in whole seconds, rounded up, and must not outlast `lease`.
        extend = steps.extend(self._lease_file, max(self.lease - 1, self.lease / 2))
        wrapper = self._wrapper()
        return [
            extend,
            steps.every("gate", self.lease / 8, extend),
            *(
                steps.wrap(artisan, backup=backup, wrapper=wrapper, placeholder="@ORIGINAL@")
                for artisan, backup in self._scripts()
            ),
        ]

    def open(self) -> list[Step]:
        """An old release keeps the wrapper if a loop or a scheduler may start a worker there."""
        spare = {
            "current": self.layout.current,
            "always": self.lingers,
            "while": self.launchers,
            "unless": GATED,
        }
        return [
            steps.stop("gate"),
            *(
                steps.unwrap(artisan, backup=backup, spare=spare)
                for artisan, backup in self._scripts()
            ),
            steps.remove(self._lease_file),
        ]

    @property
    def _lease_file(self) -> str:
        return f"{self.layout.state}/gate"

    def _scripts(self) -> list[tuple[str, str]]:
        folders = map(self.layout.release, self.releases)
        return [(f"{folder}/artisan", f"{folder}/{BACKUP}") for folder in folders]

    def _wrapper(self) -> str:
        settings = {
            "lease": self._lease_file,
            "current": self.layout.current,
            "commands": self.commands,
            "name": GATED,
            "id": self.id,
        }
        encoded = base64.b64encode(msgspec.json.encode(settings)).decode()
        template = files(__package__).joinpath("gate.php").read_text(encoding="utf-8")
        return template.replace("@SETTINGS@", encoded)
