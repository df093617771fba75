"""Whether a model's ids tie it to other rows, through Eloquent's relations."""

import re

from deploykit.audit.classes.code import ClassFacts
from deploykit.audit.payloads.problems import short
from deploykit.repairs.context import Side
from deploykit.repairs.draft import as_text

_RELATING = r"(?i)->\s*((has|morph)(One|Many)\w*|belongsTo\w*|morphTo\w*|morphedByMany)\s*\("
_ELOQUENT = "/Illuminate/Database/"
_INBOX = "/Notifications/HasDatabaseNotifications.php"  # which every Notifiable has
_USES_INBOX = (
    r"""['"]database['"]|DatabaseChannel|\b(read|unread)Notifications\b|->notifications\b"""
)


def relating(model: ClassFacts, release: Side) -> str | None:
    """A file that may declare a relation from it or to it. It errs towards yes."""
    if model.model and model.model.dynamic_relations:
        return model.file
    own = {it.file for it in model.methods.values() if it.file and _ELOQUENT not in it.file}
    paths = sorted(it for it in own if not it.endswith(_INBOX) or release.files.lines(_USES_INBOX))
    for path, source in zip(paths, release.files.sources(paths), strict=True):
        if re.search(_RELATING, as_text(source)):
            return path
    naming = dict(release.files.lines(rf"\b{re.escape(short(model.name))}\b"))
    for path, line in release.files.lines(_RELATING):
        if path in naming or re.search(r"(?i)morphTo\s*\(", line):  # which may lead to any model
            return path
    return None
