"""What Supervisor's and systemd's configuration says about the processes that they start."""

import math
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from deploykit.facts import Process
from deploykit.releases.replies import script
from deploykit.workers.wrappers import GOES_ON, MOVES, outermost, shells_around

# Only these settings are read, since `environment` may hold secrets. `ini` follows Supervisor's
# parser: keys in any case and at any depth, a deeper line continues, and ; or # starts a comment.
_READ = r"""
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
    [ -f "$main" ] || continue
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
    tr '\n' '\0' | xargs -0r timeout 5 systemctl show -p Id,LoadState,Restart,RestartUSec \
      -p TimeoutStopUSec,TriggeredBy,WorkingDirectory -- | sed 's/^$/[unit]/'
  echo '[end]'
} 2>/dev/null | while IFS= read -r line; do
  case $line in
    '['*) describe_wrapper 2> /dev/null; command= folder= ;;
    command=*) command=${line#*=} ;;
    directory* | WorkingDirectory=*)
      folder=${line#*=}; folder=${folder#!}
      case $folder in /*%*) ;; /*) printf 'real=%s\n' "$(resolved "$folder")" ;; esac
  esac
  printf '%s\n' "$line"
done
"""

# Of a script, too, only the few words that tell where it goes and whether it ends with artisan.
_WRAPPER = r"""
command= folder=
describe_wrapper() {
  case $command in '' | php\ * | /usr/bin/php*) return ;; esac
  text=$command
  set -f
  for word in $(printf %s "$command" | tr "\"';" '   '); do
    case $word in /*) ;; *) word=$folder/$word ;; esac
    [ -f "$word" ] && [ -r "$word" ] || continue
    case $word in *.sh) ;; *) head -c 80 "$word" | grep -qaE '^#!.*[/ ](ba|da|z|a)?sh\b' ;; esac &&
      text="$text
$(sed -E 's/(^|[[:space:]])#.*//' "$word")" && echo script=yes
  done
  set +f
  printf '%s\n' "$text" | grep -qE "$goes_on" && echo goes_on=yes
  case $text in *artisan*) echo artisan=yes ;; esac
  targets=$(printf '%s\n' "$text" | grep -oE "$moves" |
    sed -E "s/.*[ =][\"']?//; s/^$/?/" | sort -u)
  case $targets in
    '') ;;
    [!/]* | *[!-_./[:alnum:]]*) echo moves= ;;
    *) printf 'moves=%s\nmoves_real=%s\n' "$targets" "$(resolved "$targets")" ;;
  esac
}
"""
READ_MANAGERS = script(_WRAPPER + _READ, goes_on=GOES_ON, moves=MOVES)
_SCRIPT = re.compile(r"(^|[\s/])(ba|da|z)?sh\s|\.sh\b")
_PROGRAM = re.compile(
    r"(\S*/)?(php[\d.]*|(ba|da|z)?sh|[^/\s]+\.sh)"
)  # what `nice` or `env` becomes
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
    by_script: bool = False  # it could become any command
    goes_on: bool = False  # it may start artisan again by itself, as a loop does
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
    """Those that could have started the process, or the shells that it runs in."""
    started, shells = outermost(process), shells_around(process)
    parent = started.parent
    if parent is None and not started.ppid:
        return []
    if parent.name == "systemd" if parent else started.ppid == 1:  # `hidepid` hides root's
        units = re.findall(r"/system\.slice/(?:.*/)?(.+\.service)$", process.cgroup, re.MULTILINE)
        return [_through(it, shells) for it in launches if it.unit in units]
    if parent and not _reads_the_usual_files(parent):
        return []
    # `nice` leaves only the end of a command, and a script gains its shell in front.
    commands = ["\0".join(started.argv[at:]) for at in range(3 if shells else 1)]
    exact = [
        it
        for it in launches
        if it.command and it.user in (None, *started.user)
        if any(re.fullmatch(it.command, command) for command in commands)
    ]
    return exact or (scripts_of(started, launches) if parent and not shells else [])


def scripts_of(process: Process, launches: Sequence[Launch]) -> list[Launch]:
    """Those whose shell could have turned into the process, by `exec`."""
    return [it for it in launches if it.by_script and it.user in (None, *process.user)]


def _through(unit: Launch, shells: Sequence[Process]) -> Launch:
    """A unit's command is not read, so its shells are judged by their arguments."""
    text = "\n".join(" ".join(shell.argv) for shell in shells)
    unknown = bool(shells) and "artisan" not in text
    if unknown or re.search(MOVES, text):
        unit = replace(unit, directory="", real_directory=None)
    return _going_on(unit) if unknown or re.search(GOES_ON, text) else unit


def _going_on(launch: Launch) -> Launch:
    return replace(launch, goes_on=True, remedy=None, one_shot=False)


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
    command = values.get("command", "")
    is_shell = bool(_SCRIPT.search(command))
    unknown = is_shell and "artisan" not in values  # it starts something that was not read
    where = ("moves", "moves_real") if "moves" in values or unknown else ("directory", "real")
    launch = Launch(
        name=f"Supervisor's program {name}",
        directory=values.get(where[0], ""),
        real_directory=None if unknown else values.get(where[1]),
        remedy="autorestart=true" if stays_down else None,
        one_shot=one_shot,
        stop_wait=float(stop_wait) if re.fullmatch("[0-9]+", stop_wait) else None,
        command=_command_pattern(command),
        words=tuple(re.findall(r"""[^\s"';]+""", command)),
        by_script=is_shell or {"script", "artisan"} <= values.keys(),
        user=None if "%" in values.get("user", "%") else values["user"],
    )
    return _going_on(launch) if unknown or (launch.by_script and "goes_on" in values) else launch


def _command_pattern(command: str) -> str:
    try:
        words = shlex.split(command)
    except ValueError:
        return ""
    starts = [at for at, word in enumerate(words) if _PROGRAM.fullmatch(word)][:1]
    texts = ("\0".join(words[at:]) for at in dict.fromkeys([0, *starts]))
    return "|".join(".*".join(map(re.escape, re.split(r"%\(\w+\)\d*[sd]", it))) for it in texts)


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
