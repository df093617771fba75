"""Completion scripts. They hold the commands and flags, so that a Tab does not start Python."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath
from shlex import quote

from msgspec import Struct
from rich.text import Text

from deploykit.cli.command import PATHS, Command, Flag
from deploykit.errors import UsageError

SHELLS = ("bash", "zsh", "fish")
_HELP = Flag("help", None, "Show the flags and an example.")

_BASH = """\
_deploykit() {
  local word=${COMP_WORDS[COMP_CWORD]} flag=${COMP_WORDS[COMP_CWORD - 1]} words= name
  COMPREPLY=()
  if [ "$word" = = ]; then word=; elif [ "$flag" = = ]; then flag=${COMP_WORDS[COMP_CWORD - 2]}; fi
  case "$COMP_CWORD ${COMP_WORDS[1]} $flag" in
    "1 "*) words=@COMMANDS@ ;;
    *" --playbook")
      for name in playbooks/"$word"*.toml; do
        name=${name#playbooks/}
        [ ! -f "playbooks/$name" ] || COMPREPLY+=("$(printf %q "${name%.toml}")")
      done
      return ;;
@CASES@
  esac
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}
complete -o default -F _deploykit deploykit"""

_ZSH = """\
#compdef deploykit
_deploykit_playbooks() {
  local -a names=(playbooks/*.toml(N:t:r))
  compadd -a names || _files
}
_deploykit() {
  local -a known=(
@COMMANDS@
  )
  if (( CURRENT == 2 )); then _describe command known; return; fi
  shift words; (( CURRENT-- ))
  case $words[1] in
@CASES@
  esac
}
if [[ $funcstack[1] == _deploykit ]]; then
  _deploykit "$@"
else
  (( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i -D }
  compdef _deploykit deploykit
fi"""

_FISH = """\
function __deploykit_playbooks
    for file in playbooks/*.toml
        string replace -r '^playbooks/(.*)[.]toml$' '$1' -- $file
    end
end
complete -c deploykit -e
complete -c deploykit -f"""


class Completion(Struct, frozen=True):
    shell: str
    script: str


def completion_script(shell: str | None, commands: Sequence[Command]) -> Completion:
    shell = shell or PurePath(os.environ.get("SHELL", "")).name
    writers: dict[str, Callable[[Sequence[Command]], str]]
    writers = {"bash": _bash, "zsh": _zsh, "fish": _fish}
    if shell not in writers:
        raise UsageError(
            f"There is no completion for {f'`{shell}`' if shell else 'an unknown shell'}.",
            fix="Pass --shell bash, --shell zsh or --shell fish.",
        )
    return Completion(shell, writers[shell](commands))


def script_view(completion: Completion, _width: int | None) -> Iterator[Text]:
    return map(Text, completion.script.split("\n"))


def _bash(commands: Sequence[Command]) -> str:
    cases = []
    for command in commands:
        for flag in command.flags:
            if flag.value and flag.name != "playbook":
                words = quote(" ".join(flag.choices))
                cases.append(f'    *" {command.name} --{flag.name}") words={words} ;;')
        flags = " ".join(f"--{flag.name}" for flag in (*command.flags, _HELP))
        cases.append(f'    *" {command.name} "*) words={quote(flags)} ;;')
    names = quote(" ".join(command.name for command in commands))
    return _BASH.replace("@COMMANDS@", names).replace("@CASES@", "\n".join(cases))


def _zsh(commands: Sequence[Command]) -> str:
    def spec(flag: Flag) -> str:
        about = flag.help.replace("\\", "\\\\").replace("]", "\\]").replace(":", "\\:")
        if not flag.value:
            return f"--{flag.name}[{about}]"
        action = "_files" if flag.value in PATHS else f"({' '.join(flag.choices)})"
        action = "_deploykit_playbooks" if flag.name == "playbook" else action
        return f"{'*' * flag.repeats}--{flag.name}[{about}]:{flag.name}:{action}"

    known = [f"    {quote(f'{command.name}:{command.summary}')}" for command in commands]
    cases = [
        f"    {it.name}) _arguments {' '.join(quote(spec(f)) for f in (*it.flags, _HELP))} ;;"
        for it in commands
    ]
    return _ZSH.replace("@COMMANDS@", "\n".join(known)).replace("@CASES@", "\n".join(cases))


def _fish(commands: Sequence[Command]) -> str:
    def text(words: str) -> str:
        return "'" + words.replace("\\", "\\\\").replace("'", "\\'") + "'"

    def value(flag: Flag) -> str:
        if flag.name == "playbook":
            return " -r -F -a '(__deploykit_playbooks)'"
        if flag.value in PATHS:
            return " -r -F"
        return f" -x -a {text(' '.join(flag.choices))}" if flag.value else ""

    lines = [_FISH]
    for command in commands:
        start = "complete -c deploykit -n"
        lines.append(f"{start} __fish_use_subcommand -a {command.name} -d {text(command.summary)}")
        lines += [
            f"{start} '__fish_seen_subcommand_from {command.name}' "
            f"-l {flag.name}{value(flag)} -d {text(flag.help)}"
            for flag in (*command.flags, _HELP)
        ]
    return "\n".join(lines)
