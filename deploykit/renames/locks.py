"""The cache keys of unique and debounced jobs, which hold a class's name or its hash."""

import re
from collections.abc import Mapping

from deploykit.renames.seals import Seals

UNIQUE, DEBOUNCED = b"laravel_unique_job:", b"laravel_debounced_job:"
_STORE = re.compile(rb'"laravel_unique_job_cache_store":"s:\d+:\\"([\w.-]+)\\"')


def lock_store(job: bytes) -> str | None:
    """The cache that a unique job says its lock is in."""
    found = _STORE.search(job)
    return found[1].decode() if found else None


def lock_names(classes: Mapping[str, str], seals: Seals) -> dict[bytes, bytes]:
    """How each class may be spelled in a key, before and after. Raises NotYetKnown."""
    names = {old.encode(): new.encode() for old, new in classes.items()}
    renamed = [(old, new) for old, new in names.items() if old != new]
    seals.want_digests(name for pair in renamed for name in pair)
    hashes = [(seals.digest(old), seals.digest(new)) for old, new in renamed]
    return names | {old: new for old, new in hashes if old and new}


def renamed_lock(key: bytes, names: Mapping[bytes, bytes]) -> bytes:
    """Where no colon parts the name from the id, as in older Laravel, the longest name counts."""
    start = next((it for it in (UNIQUE, DEBOUNCED) if key.startswith(it)), key)
    rest = key[len(start) :]
    name, colon, _ = rest.partition(b":")
    while name and name not in names and not colon:
        name = name[:-1]
    return start + names.get(name, name) + rest[len(name) :]
