"""What a person wants changed in .env, as a function from a host's file to its new text."""

from collections.abc import Callable, Mapping, Sequence

from deploykit import dotenv
from deploykit.errors import Refused, UsageError
from deploykit.workflows.everyday.env_files import EnvFile, fault_in

Edit = Callable[[EnvFile], str]

QUOTING = "Write each line as NAME=value, with quotes around a value that has a space."


def require_names(to_set: Sequence[str], unset: Sequence[str]) -> None:
    """What is not a name may be a secret, so it is not repeated."""
    if not all(map(dotenv.NAME.fullmatch, (*to_set, *unset))):
        raise UsageError(
            "--set and --unset take only a name, of letters, digits and _.",
            fix="A value on the command line would stay in your shell's history. Write "
            "`--set NAME`: it asks for the value, or takes it from the variable of that name.",
        )
    for name in set(to_set) & set(unset):
        raise UsageError(f"{name} is both set and unset.", fix="Give one or the other.")


def by_name(values: Mapping[str, str], unset: Sequence[str]) -> Edit:
    require_names(list(values), unset)
    for name, value in values.items():
        if "\0" in value or value.encode(errors="replace").decode() != value:
            raise UsageError(
                f"The value of {name} is not UTF-8 text, which is all that .env can hold.",
                fix="Encode it, as with base64, and have the app decode it.",
            )
    written = {name: dotenv.quoted(value) for name, value in values.items()}
    return lambda file: _applied(file.text, written, unset)


def like(files: Sequence[EnvFile], edited: str) -> Edit:
    """From an edit of the first file. One that differs gets only the names that were changed."""
    if fault := fault_in(edited, "the edited file"):
        raise Refused(fault, fix=QUOTING)
    model, seen = files[0].text, {file.host: file.text for file in files}
    before, after = dotenv.values(model), dotenv.values(edited)
    if before and not after:
        raise Refused("The edited file has no names left.", fix="To remove one, use --unset.")
    written = {name: after[name] for name in changed_names(model, edited) if name in after}

    def edit(file: EnvFile) -> str:
        if file.text != seen[file.host]:
            raise Refused(
                f"Someone changed {file.path} on {file.host} while you were editing.",
                fix="Run `deploykit env --edit` again.",
            )
        if file.text == model:
            return edited
        return _applied(file.text, written, [name for name in before if name not in after])

    return edit


def changed_names(old: str, new: str) -> list[str]:
    before, after = (
        {name: dotenv.meaning(it) for name, it in dotenv.values(text).items()}
        for text in (old, new)
    )
    return [name for name in after | before if before.get(name) != after.get(name)]


def _applied(text: str, written: Mapping[str, str], unset: Sequence[str]) -> str:
    for name in unset:
        text = dotenv.drop(text, name)
    for name, value in written.items():
        text = dotenv.put(text, name, value)
    return text
