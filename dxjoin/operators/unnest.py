"""Turning lists into rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np
import polars as pl

from dxjoin.exchange.stage import Names
from dxjoin.exchange.task import Batches, Task
from dxjoin.expr.tree import Column
from dxjoin.kernels.frames import assemble
from dxjoin.kernels.gather import counting
from dxjoin.kernels.rows import Rows

_BATCH_ROWS = 2**18


@dataclass(frozen=True)
class Unnest:
    """`lists` pairs each column of elements with the column that has them."""

    lists: tuple[tuple[Column, Column], ...]

    def reads(self, needed: Names) -> Names:
        made, read = ({column.id for column in side} for side in zip(*self.lists, strict=True))
        return needed.difference(made).union(read)

    def run(self, batches: Batches, task: Task, needed: Names) -> Batches:
        for rows in batches:
            yield from self._elements(rows)

    def _elements(self, rows: Rows) -> Iterator[Rows]:
        lists = {column.id: rows.column(whole.id) for column, whole in self.lists}
        lengths = {n: s.list.len().fill_null(0).cast(pl.Int64).to_numpy() for n, s in lists.items()}
        longest = reduce(np.maximum, lengths.values())
        owners = np.repeat(counting(rows.height), longest)
        columns = {name: _padded(lists[name], lengths[name], longest) for name in lists}
        elements = rows.take(owners).beside(Rows.of(assemble(columns, len(owners))))
        for first in range(0, len(owners), _BATCH_ROWS):
            yield elements.slice(first, first + _BATCH_ROWS)


def _padded(lists: pl.Series, lengths: np.ndarray, longest: np.ndarray) -> pl.Series:
    """The elements, with nulls after each list up to the longest of its row."""
    elements = lists.explode(empty_as_null=False, keep_nulls=False)
    if lengths is longest or len(elements) == longest.sum():
        return elements
    missing = longest - lengths
    places = np.arange(len(elements)) + np.repeat(np.cumsum(missing) - missing, lengths)
    numbers = np.full(longest.sum(), len(elements), np.uint32)
    numbers[places] = counting(len(elements))
    return elements.extend_constant(None, 1)[numbers]
