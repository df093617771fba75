"""Sorts jobs into those that must get the same verdict, so that one of each is parsed in full.

Every job is matched against a pattern, byte for byte. Any that does not match stays unsorted.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import msgspec
import pcre2

from deploykit.audit.matching.forms import Form
from deploykit.audit.matching.kinds import spelled_out, take_apart
from deploykit.audit.matching.patterns import Pattern
from deploykit.audit.payloads.envelopes import context_entries
from deploykit.php.unserialize import UnserializeError

LEARN_AFTER = 16  # jobs that did not match
LESSONS, EXAMPLES = 4, 20  # in one page; in one lesson
MAX_KINDS = 2000  # past that they are learnt again
WORTH_DECRYPTING = 64  # jobs; of fewer, too many would be decrypted again for the full parse
SEALED = b"sealed "  # before the kind of an encrypted job

Decrypt = Callable[[list[str]], list[bytes | None]]
Sort = tuple[Pattern, bytes]  # with the timeout and the signature


class _Job(NamedTuple):
    at: int
    timeout: bytes
    context: bytes
    command: bytes


class Sorter:
    def __init__(self, decrypt: Decrypt) -> None:
        self._decrypt = decrypt
        self._matchers: dict[bytes, _Matcher] = {}

    def sort(self, payloads: Sequence[bytes]) -> list[Sort | None]:
        """Jobs of one sort differ only in what no shape shows."""
        sorts: dict[int, Sort] = {}
        if len(self._matchers) > MAX_KINDS:
            self._matchers.clear()
        for kind, jobs in self._by_kind(payloads).items():
            matcher = self._matchers.get(kind) or self._matchers.setdefault(kind, _Matcher(kind))
            sorts |= matcher.sort(jobs)
        return list(map(sorts.get, range(len(payloads))))

    def _by_kind(self, payloads: Sequence[bytes]) -> dict[bytes, list[_Job]]:
        found: dict[bytes, list[_Job]] = defaultdict(list)
        sealed: list[tuple[bytes, _Job]] = []
        for at, parts in enumerate(map(take_apart, payloads)):
            if parts and parts[3].startswith(b"O:"):
                found[parts[0]].append(_Job(at, *parts[1:]))
            elif parts:
                sealed.append((parts[0], _Job(at, *parts[1:])))
        for kind, job in self._opened(sealed) if len(sealed) >= WORTH_DECRYPTING else ():
            found[SEALED + kind].append(job)
        return found

    def _opened(self, sealed: list[tuple[bytes, _Job]]) -> Iterator[tuple[bytes, _Job]]:
        """With each command as JSON would have it."""
        opened = self._decrypt([_unescaped(job.command) for _, job in sealed])
        for (kind, job), plain in zip(sealed, opened, strict=True):
            with suppress(UnicodeError):
                if plain:
                    yield kind, job._replace(command=msgspec.json.encode(plain.decode())[1:-1])


class _Matcher:
    """For the jobs of one kind. A new pattern is only for the jobs that the earlier ones miss, so
    that what is known of their sorts stays of use."""

    def __init__(self, kind: bytes) -> None:
        self._kind, self._form = kind, Form()
        self._patterns: list[Pattern] = []
        self._missed, self._patience = 0, LEARN_AFTER

    def sort(self, jobs: list[_Job]) -> dict[int, Sort]:
        """Of those that match, by their places."""
        sorts: dict[int, Sort] = {}
        for pattern in self._patterns:
            sorts |= _matching(pattern, jobs)
            jobs = [job for job in jobs if job.at not in sorts]
        self._missed += len(jobs)
        if self._missed >= self._patience:
            self._missed, self._patience = 0, self._patience * 3 // 2
            sorts |= self._learn(jobs)
        return sorts

    def _learn(self, jobs: list[_Job]) -> dict[int, Sort]:
        """From a few of them at a time, for as long as that helps."""
        sorts: dict[int, Sort] = {}
        for _ in range(LESSONS):
            missed = [job for job in jobs if job.at not in sorts]
            if len(missed) <= len(jobs) // 100:
                break
            for job in missed[:: len(missed) // EXAMPLES + 1]:
                self._learn_from(job)
            try:
                matched = _matching(Pattern(self._kind, self._form), jobs)
            except (pcre2.PatternError, RecursionError):
                self._form = Form()  # it has grown too large for one expression
                break
            if len(matched) <= len(sorts):
                break
            sorts = matched
        self._patterns += [pattern for pattern, _ in islice(sorts.values(), 1)]
        return sorts

    def _learn_from(self, job: _Job) -> None:
        with suppress(ValueError):  # if the end of its command was guessed wrong
            entries = context_entries(msgspec.json.decode(job.context or b"{}"))
            for command in dict.fromkeys([spelled_out(job.command), job.command]):
                with suppress(UnserializeError):  # a string held what looks like a reference
                    self._form.learn(_unescaped(command).encode(), entries)
                    self._form.spells_out |= command != job.command
                    return


def _matching(pattern: Pattern, jobs: list[_Job]) -> dict[int, Sort]:
    sorts = {}
    for at, timeout, context, stored in jobs:
        command = spelled_out(stored) if pattern.spells_out else stored
        line = context and b"\n" + context
        signature = pattern.signature(command + line)
        if signature is None and command != stored:
            signature = pattern.signature(stored + line)
        if signature is not None:
            sorts[at] = pattern, timeout + signature
    return sorts


def _unescaped(text: bytes) -> str:
    return msgspec.json.decode(b'"%s"' % text, type=str)
