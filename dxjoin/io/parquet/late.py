"""A split's rows as late columns: pages where they can be, and the rest in one library call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import polars as pl

from dxjoin.io.parquet.pages.column import PagedColumn
from dxjoin.io.parquet.pages.stored import StoredColumn
from dxjoin.io.source import Selection
from dxjoin.kernels.rows import Encoded, Late, Rows

Reader = Callable[[Sequence[str]], pl.DataFrame]
"""Reads the columns with these ids, for the rows of the batch."""


@dataclass(frozen=True)
class Paging:
    """The row groups that hold one batch."""

    columns: Mapping[str, StoredColumn]
    """By name in the table."""
    height: int
    spans: Sequence[tuple[int, int]]
    """The batch's rows, counted from the start of the first group."""

    def rows(self, selection: Selection, read: Reader) -> Rows:
        names, numbers = selection.columns, None
        if (height := sum(stop - start for start, stop in self.spans)) < self.height:
            numbers = np.concatenate([np.arange(*span, dtype=np.uint32) for span in self.spans])

        def fallback(id: str) -> Encoded:
            positions = None
            if numbers is not None:
                positions = np.zeros(self.height, np.uint32)
                positions[numbers] = np.arange(height)
            return read([id])[id].rechunk(), positions

        def column(id: str, name: str) -> Late:
            stored = self.columns[name]
            make = partial(PagedColumn, stored, self.height, partial(fallback, id))
            if selection.memo is None:
                return make()
            places = [(chunk.file.path, chunk.offset) for chunk in stored.chunks]
            size = sum(chunk.full_size for chunk in stored.chunks)
            size += self.height * (4 if stored.width else 20)  # Codes, and the views of text.
            key = stored.type, *self.spans, *places
            return selection.memo.column(key, size, make, name in selection.again)

        paged = {id: column(id, name) for id, name in names.items() if name in self.columns}
        others = [id for id in names if id not in paged]
        together = cache(lambda: read(others).rechunk())
        rest = {id: _FromLibrary(together, id) for id in others}
        return Rows([(paged, numbers), (rest, None)], height)


@dataclass(frozen=True)
class _FromLibrary:
    frame: Callable[[], pl.DataFrame]
    id: str

    def encoded(self, numbers: np.ndarray | None) -> Encoded:
        return self.frame()[self.id], numbers
