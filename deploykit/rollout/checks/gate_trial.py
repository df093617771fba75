"""Proving, before any change, that the gate can hold each host's workers.

A copy of it, with a lease of its own, is put through a whole hold by the PHP that they run.
"""

import base64
import re
import shlex
from collections.abc import Mapping, Sequence
from secrets import token_hex
from typing import NamedTuple

from deploykit.agent import gate, steps
from deploykit.agent.client import Reply, ran
from deploykit.errors import Refused
from deploykit.fleet.site import Site
from deploykit.releases.replies import last_lines, said, script
from deploykit.shell import Script
from deploykit.workers.fitness import Fault
from deploykit.workers.table import Artisan

_ARGUMENTS = "queue:work redis"
_SETTINGS = [
    "open_basedir",
    "opcache.enable_cli",
    "opcache.file_cache",
    "opcache.validate_timestamps",
]
_ONLY_RESTRICT = ("open_basedir", "disable_functions")
_REPORT = rf"""<?php foreach ({_SETTINGS} as $name) echo "\nini $name=", ini_get($name), "\n";
echo "\nini can_exec=", function_exists('pcntl_exec'), "\n";"""
_ARTISAN = rb"""<?php echo "\nreached ", implode(' ', array_slice($_SERVER['argv'], 1)), "\n";"""
_TRIAL = rf"""
mkdir -p "$folder"
trap 'rm -rf "$folder"' EXIT
printf %s "$WRAPPER" > "$folder/artisan"
touch -t 203701010000 "$lease"
eval "exec $php \"\$folder/artisan\" {_ARGUMENTS}" &
name=
for _ in $(seq 250); do
  read -r _ name state _ 2> /dev/null < "/proc/$!/stat" || break
  [ "$name" != "({gate.GATED})" ] && [ "$state" != Z ] || break
  sleep 0.02
done
rm "$lease"
wait $! || :
say name "$name"
"""


class Trial(NamedTuple):
    held: bool  # it waited, under the name by which a drain knows it
    reached: str | None  # the arguments with which it then came to artisan
    ini: Mapping[str, str]


class GateTrials:
    """One for each way in which a host's workers run PHP. They follow the candidate's boot."""

    def __init__(self, sites: Sequence[Site]) -> None:
        self._sites = sites
        self._trials: dict[tuple[Site, tuple[str, ...]], Reply] = {}

    def start(self) -> list[tuple[Site, Mapping[str, str], Reply]]:
        """Gives those of the workers that are known now."""
        return [
            (site, ini, self._trial(site, php))
            for site in self._sites
            for php, ini in dict(php_of(it, site.host.spec.php) for it in site.workers).items()
        ]

    def require_passed(self) -> None:
        for site, ini, reply in self.start():
            output = ran(reply).output
            if fault := fault_of(_parse(output, ini), site.host.paths.state):
                raise Refused(
                    f"The workers on {site.name} could not be held during a deploy: {fault.cause}.",
                    fix=fault.fix,
                    output=last_lines(re.sub(r"(?m)^(ini|reached) .*", "", output)),
                )

    def _trial(self, site: Site, php: tuple[str, ...]) -> Reply:
        if (site, php) not in self._trials:
            trial = steps.run(_script(site, php), interruptible=False)  # so that it tidies up
            self._trials[site, php] = site.host.agent.send(steps.in_turn(token_hex(), trial))
        return self._trials[site, php]


def fault_of(trial: Trial, state: str) -> Fault | None:
    ini, restart = trial.ini, "Then restart the workers once by hand."
    cached = _is_on(ini.get("opcache.enable_cli", "")) and ini.get("opcache.file_cache")
    if cached and not _is_on(ini.get("opcache.validate_timestamps", "")):
        return Fault(
            "their PHP keeps scripts in OPcache's file cache, and never looks for a changed file",
            f"Set opcache.validate_timestamps=1 for PHP's command line. {restart}",
        )
    # With no way to exec, a held worker exits, and its manager starts the next.
    if trial.held and trial.reached == (_ARGUMENTS if ini.get("can_exec") else None):
        return None
    if ini.get("open_basedir"):
        return Fault(
            "their PHP has an open_basedir, which keeps it from files that the hold needs",
            f"Add /proc/ and {state}/ to open_basedir for PHP's command line. {restart}",
        )
    return Fault(
        "in a trial, their PHP did not wait for the hold to end and then go on",
        "Look at the output, and at disable_functions and auto_prepend_file in PHP's settings.",
    )


def php_of(worker: Artisan, hosts_php: str) -> tuple[tuple[str, ...], Mapping[str, str]]:
    """The command that runs PHP as for this worker, and the settings that its flags make.

    Anyone can start a process with any arguments, so another user's must not choose what we run.
    """
    php, *flags = worker.process.argv[: worker.process.argv.index(worker.script)]
    words = "\0".join(["", *flags])
    ini = dict(re.findall(r"\0(?:-d\0?|--define[=\0])([\w.]+)=([^\0]*)", words))
    if worker.ours_to_signal:
        return (php, *flags), ini
    installed = re.fullmatch(r"((/usr|/opt)(/\w[\w.+-]*)*/)?php[\d.]*", php)
    files = re.findall(r"\0-c\0?(/etc(?:/\w[\w.-]*)+)/?(?=\0|$)", words)
    harmless = [
        f"-d{name}={ini[name]}" for name in _ONLY_RESTRICT if "\n" not in ini.get(name, "\n")
    ]
    return (php if installed else hosts_php, *(f"-c{file}" for file in files), *harmless), ini


def _script(site: Site, php: Sequence[str]) -> Script:
    folder = f"{site.host.paths.state}/gate-trial-{token_hex(4)}"
    wrapper = gate.wrapper(folder, folder, site.processes.commands, "trial")
    wrapper = wrapper.replace(gate.ORIGINAL, base64.b64encode(_ARTISAN).decode())
    env = {"WRAPPER": wrapper.replace("<?php", _REPORT, 1)}
    return script(_TRIAL, env, folder=folder, lease=gate.lease_file(folder), php=shlex.join(php))


def _parse(output: str, ini: Mapping[str, str]) -> Trial:
    reached = re.search(r"^reached (.*)$", output, re.MULTILINE)
    return Trial(
        held=[f"({gate.GATED})"] in said(output, "name"),
        reached=reached[1] if reached else None,
        ini=dict(re.findall(r"^ini ([\w.]+)=(.*)$", output, re.MULTILINE)) | dict(ini),
    )


def _is_on(value: str) -> bool:
    return value.lower() not in ("", "0", "off", "no", "false")
