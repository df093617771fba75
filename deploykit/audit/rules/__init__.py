"""The rules, by the part of a shape that each one judges. docs/audit-rules.md describes them."""

from collections.abc import Callable, Iterator
from typing import Any

from deploykit.audit.payloads import shapes
from deploykit.audit.payloads.problems import Problem
from deploykit.audit.rules import (
    classes,
    commands,
    contents,
    envelope,
    handlers,
    identities,
    models,
    names,
    properties,
    references,
    restoration,
    types,
)
from deploykit.audit.rules.context import RuleContext

RULES: dict[type, tuple[Callable[[Any, RuleContext], Iterator[Problem]], ...]] = {
    shapes.Instance: (
        classes.object_class,
        properties.unset_property,
        properties.undeclared_property,
        properties.unset_static,
        properties.unreadable_property,
        properties.lost_value,
        properties.changed_default,
        properties.added_or_renamed,
        types.changed_type,
        types.changed_parameter,
        types.refused_default,
        identities.model_or_id,
        contents.stale_casts,
        restoration.unwritable_property,
        restoration.changed_restoration,
        models.models_in_properties,
    ),
    shapes.Case: (classes.enum_case,),
    shapes.Root: (models.models_elsewhere,),
    shapes.Job: (handlers.job_handler, handlers.job_duties),
    shapes.Handler: (handlers.built_handler,),
    shapes.Call: (names.carried_call,),
    shapes.Mail: (handlers.mailable, handlers.view_data),
    shapes.Notification: (handlers.notification,),
    shapes.Broadcast: (handlers.broadcast,),
    shapes.Callback: (handlers.callback,),
    shapes.Command: (commands.artisan_command,),
    shapes.Closure: (classes.closure_scope, references.closure_parameters),
    shapes.Setting: (envelope.missing_setting,),
    shapes.Sealed: (envelope.application_key,),
    shapes.Unreadable: (envelope.unreadable,),
    shapes.MadeUp: (),
}
WHOLE_SHAPE_RULES = (names.stored_names, references.missing_members, contents.changed_contents)
