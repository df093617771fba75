"""What Supervisor's and systemd's configuration says about the processes that they start."""

import math
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from deploykit.facts import Process
from deploykit.shell import Script

# Only these settings are read, since `environment` may hold secrets. `ini` follows Supervisor's
# parser: keys in any case and at any depth, a deeper line continues, and ; or # starts a comment.
READ_MANAGERS = Script(r"""
ini() {
  awk -v wanted="^($1)\$" '
    function flush() { if (key ~ wanted) print key "=" value; key = "" }
    { sub(/(^|[ \t])[;#].*/, ""); sub(/[ \t\r]+$/, ""); depth = match($0, /[^ \t]/) }
    depth == 0 { next }
    { line = substr($0, depth) }
    key != "" && depth > indent { value = value " " line; next }
    { flush(); indent = depth }
    line ~ /^\[/ { print line; next }
    match(line, /[ \t]*[=:][ \t]*/) {
      key = tolower(substr(line, 1, RSTART - 1)); value = substr(line, RSTART + RLENGTH)
    }
    END { flush() }' "$2" || :
}
supervisors_files() {
  for file in /etc/supervisord.conf /etc/supervisor/*.conf /etc/supervisor/conf.d/* \
      /etc/supervisord.d/*; do
    case $file in *.conf | *.ini) printf '%s\n' "$file" ;; esac
  done
  for main in /etc/supervisord.conf /etc/supervisor/supervisord.conf; do
    for file in $(ini files "$main" | sed -n "s,%(here)s,${main%/*},g; s/^files=//p" |
        tr -s ' \t' '\n' | sed "s,^[^/],${main%/*}/&,"); do
      printf '%s\n' "$file"
    done
  done
}
{
  supervisors_files | sort -u | while IFS= read -r file; do
    [ -f "$file" ] || continue
    [ -r "$file" ] || echo '[unreadable]'
    ini 'command|directory|user|autorestart|exitcodes|startsecs|stopwaitsecs' "$file"
  done
  echo '[unit]'
  {
    grep -las artisan /proc/[0-9]*/cmdline | sed 's/cmdline$/cgroup/' | xargs -r cat || :
    grep -ls artisan /etc/systemd/system/*.service || :  # those that are between two workers
  } | sed -n 's/@\.service$/@*.service/; s,.*/\([^/]*\.service\)$,\1,p' | sort -u |
    xargs -r -d '\n' timeout 5 systemctl show -p Id,LoadState,Restart,RestartUSec \
      -p TimeoutStopUSec,TriggeredBy,WorkingDirectory -- | sed 's/^$/[unit]/'
} 2>/dev/null | while IFS= read -r line; do
  printf '%s\n' "$line"
  case $line in directory* | WorkingDirectory=*)
    folder=${line#*=}; folder=${folder#!}
    case $folder in /*%*) ;; /*) printf 'real=%s\n' "$(readlink -m "$folder")" ;; esac
  esac
done
""")
_SCRIPT = re.compile(r"(^|[\s/])(ba|da|z)?sh\s|\.sh\b")
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


@dataclass(frozen=True, kw_only=True)
class Launch:
    """One of Supervisor's programs, or one of systemd's units."""

    name: str
    directory: str = ""  # as written
    real_directory: str | None = None  # None if it cannot be told
    remedy: str | None = None  # what to set, if a clean exit would be the end of it
    one_shot: bool = False  # it is not restarted, however it ends
    delay: float = 0  # before a restart
    stop_wait: float | None = None  # between SIGTERM and SIGKILL; None if it cannot be told
    timed: bool = False  # a timer starts it
    command: str = ""  # a pattern for its arguments, joined by NULs
    words: tuple[str, ...] = ()  # the same, as written
    by_script: bool = False  # it could move anywhere, and become any command
    user: str | None = None
    unit: str | None = None


def longest_startsecs(output: str) -> int:
    return max([1, *map(int, re.findall(r"^startsecs=([0-9]+)", output, re.MULTILINE))])


def parse_managers(output: str) -> list[Launch]:
    sections = list(_sections(output))
    # A program that we cannot read might be the one that started a process.
    complete = all(title != "unreadable" for title, _ in sections)
    return [
        _unit(values) if kind == "unit" else _program(name, values)
        for title, values in sections
        for kind, _, name in [title.partition(":")]
        if values.get("LoadState") == "loaded" or (kind == "program" and complete)
    ]


def launches_of(process: Process, launches: Sequence[Launch]) -> list[Launch]:
    """Those that could have started the process themselves, with no shell in between."""
    parent = process.parent
    if parent is None and not process.ppid:
        return []
    if parent.name == "systemd" if parent else process.ppid == 1:  # `hidepid` hides root's
        units = re.findall(r"/system\.slice/(?:.*/)?(.+\.service)$", process.cgroup, re.MULTILINE)
        return [it for it in launches if it.unit in units]
    if parent and not _reads_the_usual_files(parent):
        return []
    command = "\0".join(process.argv)
    return [
        it
        for it in launches
        if it.command and re.fullmatch(it.command, command) and it.user in (None, *process.user)
    ]


def _reads_the_usual_files(parent: Process) -> bool:
    command = " ".join(parent.argv)
    named = re.search(r" (?:-c *|--configuration[= ])(\S+)", command)
    return "supervisord" in command and (not named or named[1].startswith("/etc/supervisor"))


def _sections(output: str) -> Iterator[tuple[str, dict[str, str]]]:
    parts = re.split(r"^\[(.*?)\].*$", output, flags=re.MULTILINE)
    for title, body in zip(parts[1::2], parts[2::2], strict=True):
        yield title, dict(re.findall(r"^(\w+)=(.*)$", body, re.MULTILINE))


def _program(name: str, values: dict[str, str]) -> Launch:
    restart = values.get("autorestart", "unexpected").lower()
    expected = re.findall(r"\d+", values.get("exitcodes", "0"))
    one_shot = restart in ("false", "no", "off", "0")
    stays_down = one_shot or (restart == "unexpected" and "0" in expected)
    stop_wait = values.get("stopwaitsecs", "10")
    return Launch(
        name=f"Supervisor's program {name}",
        directory=values.get("directory", ""),
        real_directory=values.get("real"),
        remedy="autorestart=true" if stays_down else None,
        one_shot=one_shot,
        stop_wait=float(stop_wait) if re.fullmatch("[0-9]+", stop_wait) else None,
        command=_command_pattern(values.get("command", "")),
        words=tuple(re.findall(r"""[^\s"';]+""", values.get("command", ""))),
        by_script=bool(_SCRIPT.search(values.get("command", ""))),
        user=None if "%" in values.get("user", "%") else values["user"],
    )


def _command_pattern(command: str) -> str:
    try:
        words = "\0".join(shlex.split(command))
    except ValueError:
        return ""
    return ".*".join(map(re.escape, re.split(r"%\(\w+\)\d*[sd]", words)))


def _seconds(span: str) -> float:
    parts = re.findall(r"([\d.]+)(us|ms|s|min|h|d|w)\b", span)
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def _unit(values: dict[str, str]) -> Launch:
    name = values.get("Id", "")
    restarts = values.get("Restart") in ("always", "on-success")
    return Launch(
        name=f"the unit {name}",
        directory=values.get("WorkingDirectory", ""),
        real_directory=values.get("real"),
        remedy=None if restarts else "Restart=always",
        one_shot=values.get("Restart") == "no",
        delay=_seconds(values.get("RestartUSec", "")),
        stop_wait=_seconds(values.get("TimeoutStopUSec", "")) or math.inf,
        timed=not restarts and ".timer" in values.get("TriggeredBy", ""),
        unit=name,
    )
