"""Small helps with words: plurals, lengths of time, and what a mistyped one was meant to be."""

import math
import re
from collections.abc import Iterable
from difflib import get_close_matches


def nearest(word: str, known: Iterable[str]) -> str | None:
    by_lower_case = {name.lower(): name for name in known}
    matches = get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.65)
    return by_lower_case[matches[0]] if matches else None


def nearest_class(name: str, known: Iterable[str]) -> str | None:
    """For a name that is misspelt, lacks its namespace, or lost its backslashes to the shell."""
    name, names = name.removesuffix(".php").removesuffix("::class"), sorted(known)
    whole = {re.sub(r"\W", "", it).lower(): it for it in names}
    short = {it.rpartition("\\")[2]: it for it in names}
    if found := whole.get(re.sub(r"\W", "", name).lower()):
        return found
    # A namespace that they share would make any two look alike.
    guess = nearest(re.split(r"[\\/]", name)[-1], short)
    return short[guess] if guess else None


def class_key(name: str) -> str:
    """PHP ignores the case of a class's name, and a backslash before it."""
    return name.lstrip("\\").lower()


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def workers_in_sight(number: int) -> str:
    """Never "0 workers": some may run where the SSH user cannot look."""
    return count(number, "worker") if number else "no worker in sight"


def span(seconds: float) -> str:
    """In its two largest units, as the flags take them."""
    seconds = math.ceil(seconds)
    days, hours, minutes = seconds // 86400, seconds // 3600 % 24, seconds // 60 % 60
    units = [(days, "d"), (hours, "h"), (minutes, "m"), (seconds % 60, "s")]
    first = next((n for n, (amount, _) in enumerate(units) if amount), 3)
    return "".join(f"{amount}{unit}" for amount, unit in units[first:][:2] if amount) or "0s"
