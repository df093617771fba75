"""How a script is given values, and how it answers.

Values go in as quoted assignments, so the scripts themselves are constants. Answers are marked
lines, because login profiles and tools print to the same stream.
"""

from collections.abc import Iterator
from shlex import quote

from deploykit.shell import Script

MARK = "@deploykit"
PLAIN = "-_./0-9A-Za-z"

# Hex keeps tabs, newlines and bytes that are not UTF-8 in one piece. It takes four processes, so
# fields that are plain words are each followed by a comma instead.
_FUNCTIONS = rf"""
say() {{
  say_kind=$1 say_fields=
  shift
  for say_field; do
    case $say_field in *[!{PLAIN}]*)
      say_fields=$(printf '%s\0' "$@" | od -An -v -tx1 | tr -d ' \n') || :
      break
    esac
    say_fields=$say_fields$say_field,
  done
  printf '\n{MARK} %s %s\n' "$say_kind" "${{say_fields:-,}}"
}}
refuse() {{ say refuse "$1" "$2"; exit 1; }}

# These stand for what BusyBox lacks: `readlink -m`, and `stat -c %.9Y` (or Z, as the first word).
resolved() (
  [ ! -e "$1" ] || exec readlink -f -- "$1"
  path=$1 missing= hops=0
  until [ -e "$path" ] || [ $((hops += 1)) -gt 99 ]; do
    if [ -L "$path" ]; then
      hop=$(readlink -- "$path")
      case $hop in /*) path=$hop ;; *) path=$(dirname -- "$path")/$hop ;; esac
    else
      missing=/$(basename -- "$path")$missing path=$(dirname -- "$path")
    fi
  done
  path=$(readlink -f -- "$path") && path=${{path%/}}$missing && printf '%s\n' "${{path:-/}}"
)
moment() (
  case $1 in Y) format='%Y %y' ;; *) format='%Z %z' ;; esac
  shift
  times=$(stat -c "$format" "$@") || exit
  part=${{times#*[.,]}}
  echo "${{times%% *}}.${{part%% *}}"
)
"""


def assignments(**values: str) -> str:
    return "".join(f"{name}={quote(value)}\n" for name, value in values.items())


def script(text: str, env: dict[str, str] | None = None, **values: str) -> Script:
    """`text`, with `values` as its variables. It can `say KIND FIELD...` or `refuse CAUSE FIX`."""
    return Script(_FUNCTIONS + assignments(**values) + text, env=env or {})


def said(output: str, kind: str) -> Iterator[list[str]]:
    """The fields of each `say` of this kind."""
    for line in output.split("\n"):
        match line.split():
            case [mark, found, words] if (mark, found, words[-1]) == (MARK, kind, ","):
                yield words.split(",")[:-1]
            case [mark, found, digits] if (mark, found) == (MARK, kind):
                try:
                    yield bytes.fromhex(digits).decode(errors="replace").split("\0")[:-1]
                except ValueError:
                    continue  # some other program's line


def last_lines(output: str, count: int = 20) -> str:
    """The end of what the script's tools printed."""
    lines = [line for line in output.splitlines() if line.strip() and not line.startswith(MARK)]
    return "\n".join(lines[-count:])
