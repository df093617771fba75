"""Rules for a queued Artisan command, which is looked up by name and has its input parsed anew."""

from collections.abc import Iterator

from msgspec.structs import replace

from deploykit.audit.analysis.entries import handler_of
from deploykit.audit.classes.code import CommandFacts, Unloadable
from deploykit.audit.payloads.problems import UNTIL_RUN, Place, Problem
from deploykit.audit.payloads.shapes import Command
from deploykit.audit.rules.classes import unloadable
from deploykit.audit.rules.container import injected_method, unresolvable, why_not_made
from deploykit.audit.rules.context import RuleContext
from deploykit.audit.rules.handlers import missing_handler
from deploykit.findings import Severity


def artisan_command(command: Command, context: RuleContext) -> Iterator[Problem]:
    found = context.code.command(command.name)
    if found is None:
        yield Problem(
            "missing-command",
            Severity.BREAKS,
            command.name,
            f"{command.name} is queued, but this release has no such Artisan command.",
            f"Keep the old name as an alias {UNTIL_RUN}.",
        )
        return
    if isinstance(found, Unloadable):
        yield unloadable(command.name, found)
        return
    facts = context.code.find(found.handler) if found.handler else None
    place = Place(facts.file, facts.line) if facts else Place()
    for name, what in _refused_input(command, found):
        yield Problem(
            "changed-command-input",
            Severity.BREAKS,
            command.name,
            f"{command.name} {what}.",
            f"Keep {name} as it was, or optional if it is new, {UNTIL_RUN}.",
            subject=name,
            place=place,
        )
    if facts is None:
        return
    if reason := why_not_made(facts.name, context.code):
        yield unresolvable(command.name, facts.name, reason, place)
    if method := handler_of(facts):
        yield from injected_method(command.name, facts, method, context.code)
    elif (execute := facts.method("execute")) and execute.owner == "Illuminate\\Console\\Command":
        yield replace(missing_handler(facts.name, facts, "handle"), name=command.name)


def _refused_input(command: Command, facts: CommandFacts) -> Iterator[tuple[str, str]]:
    options = {option.name: option for option in facts.options}
    takes_next_word = 0
    for name, has_value in command.options:
        option = options.get(name)
        if option is None:
            yield name, f"was queued with {name}, which is no longer an option"
        elif command.as_text and has_value and not option.takes_value:
            yield name, f"was queued with a value for {name}, which no longer takes one"
        elif command.as_text and not has_value and option.takes_value:
            takes_next_word += 1
        elif not has_value and option.required:
            yield name, f"was queued without the value that {name} now needs"

    declared = [argument.name for argument in facts.arguments]
    for name in command.arguments:
        if name not in declared and name != "command":
            yield name, f"was queued with '{name}', which is no longer an argument"
    given = {*command.arguments, *declared[: command.positional]}
    for argument in facts.arguments:
        if argument.required and argument.name not in given and argument.name != "command":
            yield argument.name, f"now needs the argument '{argument.name}'"
    too_many = command.positional - takes_next_word > len(declared)
    if too_many and not any(argument.many for argument in facts.arguments):
        yield "its arguments", "was queued with more arguments than it now takes"
