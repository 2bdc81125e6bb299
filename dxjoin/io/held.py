"""Ranges of files' bytes, and a place to keep them once they are fetched."""

from typing import Any, NamedTuple

from dxjoin.io.files import File


class Range(NamedTuple):
    file: File
    start: int
    size: int

    @property
    def stop(self) -> int:
        return self.start + self.size


class Held:
    """Bytes that have been fetched, up to a limit."""

    def __init__(self, limit: float = float("inf")) -> None:
        self._room = limit
        self._by_file: dict[tuple[Any, str], list[tuple[int, bytes]]] = {}

    def add(self, range: Range, data: bytes) -> None:
        if len(data) <= self._room:
            self._room -= len(data)
            self._by_file.setdefault(_name(range), []).append((range.start, data))

    def find(self, range: Range) -> memoryview | None:
        for start, data in self._by_file.get(_name(range), ()):
            if start <= range.start and range.stop <= start + len(data):
                return memoryview(data)[range.start - start : range.stop - start]
        return None


def _name(range: Range) -> tuple[Any, str]:
    return range.file.fs, range.file.path
