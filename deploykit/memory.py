"""Running out of memory, as an error that a person can act on."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from deploykit.errors import Refused

P = ParamSpec("P")
T = TypeVar("T")


def is_shortage(error: BaseException | None) -> bool:
    """A thread's stack is memory too."""
    no_thread = isinstance(error, RuntimeError) and "can't start new thread" in str(error)
    return no_thread or isinstance(error, MemoryError)


def out_of_memory() -> Refused:
    return Refused(
        "deploykit ran out of memory on this machine.",
        fix="Raise its limit (`ulimit -v`, or the container's), or let the largest jobs run "
        "first: reading one takes up to 30 times its size.",
    )


def refused_without_memory(work: Callable[P, T]) -> Callable[P, T]:
    """For work that makes millions of objects, which are freed before the error goes on.

    Python needs memory to pass an exception through a `with`, and without any it tries for ever.
    """

    @wraps(work)
    def guarded(*arguments: P.args, **options: P.kwargs) -> T:
        try:
            return work(*arguments, **options)
        except MemoryError:
            pass  # raising here would keep the traceback, and with it the objects
        raise out_of_memory()

    return guarded
