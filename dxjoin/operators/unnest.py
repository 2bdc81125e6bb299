"""Turning lists into rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from dxjoin.exchange.stage import Names
from dxjoin.exchange.task import Batches, Task
from dxjoin.expr.tree import Column
from dxjoin.kernels.frames import assemble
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
        flat = {n: s.filter(lengths[n] > 0).explode() for n, s in lists.items()}
        firsts = {name: np.cumsum(own) - own for name, own in lengths.items()}
        longest = np.maximum.reduce([*lengths.values()])
        owners = np.repeat(np.arange(rows.height, dtype=np.uint32), longest)
        starts = np.cumsum(longest) - longest
        for first in range(0, len(owners), _BATCH_ROWS):
            own = owners[first : first + _BATCH_ROWS]
            elements = {}
            for name, values in flat.items():
                if len(values) == len(owners) == lengths[name].sum():
                    elements[name] = values.slice(first, len(own))
                else:
                    place = np.arange(first, first + len(own)) - starts[own]
                    within = pl.when(pl.Series(place < lengths[name][own]))
                    elements[name] = values.gather(
                        pl.select(within.then(pl.Series(firsts[name][own] + place))).to_series()
                    )
            yield rows.take(own).beside(Rows.of(assemble(elements, len(own))))
