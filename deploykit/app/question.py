"""A question for a booted release, and its answer on the way."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import wraps
from typing import Any, Generic, ParamSpec, TypeVar

import msgspec

T = TypeVar("T")
P = ParamSpec("P")


@dataclass(frozen=True)
class Question(Generic[T]):
    name: str  # of the PHP function that answers it
    arguments: Mapping[str, Any]
    answer: type[T]


def question(declared: Callable[P, T]) -> Callable[P, Question[T]]:
    """Declares a PHP function by its name, its parameters and the type of its answer.

    A default is never sent, so it only says that PHP has one.
    """

    @wraps(declared)
    def build(*first: P.args, **named: P.kwargs) -> Question[T]:
        arguments = dict(zip(declared.__code__.co_varnames, first, strict=False)) | named
        return Question(declared.__name__, arguments, declared.__annotations__["return"])

    return build


class Answer(Generic[T]):
    """What the last step of a request gives. Asking for it waits until it has arrived."""

    def __init__(self, reply: Future[list[Any]], kind: type[T]) -> None:
        self._reply, self._kind = reply, kind

    def result(self) -> T:
        return msgspec.convert(self._reply.result()[-1], self._kind, strict=False)

    @property
    def error(self) -> BaseException | None:
        return self._reply.exception()

    @property
    def value(self) -> T | None:
        """None if there was an error."""
        return None if self.error else self.result()
