"""Searches of a release's files. Each is made once."""

from collections.abc import Mapping, Sequence
from functools import cache

from deploykit.app.client import App
from deploykit.app.questions import about_code


class Files:
    def __init__(self, probe: App) -> None:
        self._probe = probe
        self._sources: dict[str, bytes] = {}
        self._classes, self.matches = cache(self._declared), cache(self._matching)

    def classes(self, folder: str = "app") -> Mapping[str, str]:
        return self._classes(folder)

    def lines(self, pattern: str, folder: str = "app") -> list[tuple[str, str]]:
        return [(file, text) for file, _, text in self.matches(pattern, folder)]

    def sources(self, paths: Sequence[str]) -> list[bytes]:
        if new := [path for path in paths if path not in self._sources]:
            read = self._probe.answer(about_code.file_sources(paths=new))
            self._sources |= zip(new, read, strict=True)
        return [self._sources[path] for path in paths]

    def _declared(self, folder: str) -> dict[str, str]:
        return self._probe.answer(about_code.declared_classes(folders=[folder]))

    def _matching(self, pattern: str, folder: str = "app") -> list[tuple[str, int, str]]:
        return self._probe.answer(about_code.matching_lines(pattern=pattern, folders=[folder]))
