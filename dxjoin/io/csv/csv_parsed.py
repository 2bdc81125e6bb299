"""Blocks of text files as they were parsed to find their types, so that a query need not."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from dxjoin.errors import OutputError
from dxjoin.io.scratch import ScratchFile, copied

_MOST_BYTES = 2**31
_MOST_OF_FREE_SPACE = 1 / 8

Place = tuple[str, int]
"""A file's path, and a block's offset."""


class ParsedBlocks:
    """As many as fit in a scratch file of this process. A worker's copy has none."""

    def __init__(self, directory: str | None, limit: float = _MOST_BYTES) -> None:
        self._file, self._room = ScratchFile(directory), 0.0
        self._blocks: dict[Place, tuple[range, Mapping[str, str | None]]] = {}
        with suppress(OSError):
            free = shutil.disk_usage(directory or tempfile.gettempdir()).free
            self._room = min(limit, free * _MOST_OF_FREE_SPACE)

    def __reduce__(self) -> tuple[Any, ...]:
        return ParsedBlocks, (None, 0)

    def keep(self, place: Place, batch: pa.RecordBatch, readings: Mapping[str, str | None]) -> None:
        """Each column has values by its reading. With none it is text, which suits any."""
        if self._room > 0:
            try:
                self._blocks[place] = (stored := self._file.append(batch)), readings
                self._room -= len(stored)
            except OutputError:
                self._room = 0

    def has(self, place: Place, wanted: Mapping[str, str | None]) -> bool:
        """Whether each wanted column is here as text, or by the reading that it is wanted in."""
        kept = self._blocks.get(place)
        return kept is not None and all(
            kept[1].get(x, "") in (own, None) for x, own in wanted.items()
        )

    def batch(self, place: Place, names: Sequence[str]) -> pa.RecordBatch:
        stored = self._file, self._blocks[place][0]
        return copied([(stored, (0, None))], names)
