"""Inside tasks: dividing a range or as-of join by the values that it compares."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from dxjoin.exchange.stage import Names
from dxjoin.exchange.task import Batches, Task
from dxjoin.expr.inequalities import Bound, Search
from dxjoin.expr.tree import Column
from dxjoin.kernels.frames import stack
from dxjoin.kernels.key_groups import KeyGroups
from dxjoin.kernels.keys import KeyColumns
from dxjoin.kernels.ranges import RangeIndex, SortedSide, without_nulls
from dxjoin.kernels.rows import Rows

RANGE = "range"
"""The column that says which range a copy is for."""
_NO_KEYS = KeyColumns((), ())
_MOST_COPIES = 2**20


@dataclass(frozen=True)
class Loosest:
    """An ending that gives one row: for each bound, the value that is easiest to match.

    `columns` names them. A row that does not match it matches none of the task's rows.
    """

    bounds: tuple[Bound, ...]
    columns: tuple[Column, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(bound.own.id for bound in self.bounds))

    def __call__(self, batches: Batches, task: Task) -> pl.DataFrame | None:
        pairs = list(zip(self.bounds, self.columns, strict=True))
        found = [
            self._of(
                pl.DataFrame({column.id: rows.column(bound.own.id) for bound, column in pairs})
            )
            for rows in batches
        ]
        return self._of(stack(found)) if found else None

    def _of(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.select(
            pl.col(series.name).min() if bound.upper else _greatest(series)
            for bound, series in zip(self.bounds, frame, strict=True)
        )


def _greatest(series: pl.Series) -> pl.Expr:
    return pl.col(series.name).nan_max() if series.dtype.is_float() else pl.col(series.name).max()


@dataclass(frozen=True)
class CopyToRanges:
    """A step that gives each row once for every range whose `Loosest` row it matches."""

    loosest: pl.DataFrame
    search: Search

    def reads(self, needed: Names) -> Names:
        return (needed - {RANGE}).union(bound.other.id for bound in self.search.bounds)

    def run(self, batches: Batches, task: Task, needed: Names) -> Batches:
        ranges = Rows.of(self.loosest)
        usable = without_nulls(ranges, [bound.own for bound in self.search.bounds])
        keys = KeyGroups(ranges, _NO_KEYS, usable)
        index = RangeIndex(ranges, keys, self.search)
        for rows in batches:
            spans = index.spans(rows, keys.find(rows, _NO_KEYS))
            for positions, entries in index.pairs(spans, min(2 * rows.height, _MOST_COPIES)):
                if len(positions):
                    numbers = ranges.only([RANGE]).take(keys.rows_of(entries))
                    yield rows.only(needed).take(positions).beside(numbers)


@dataclass(frozen=True)
class ByRangeNumber:
    count: int

    def split(self, rows: Rows, heavy: Counter[int]) -> tuple[Rows, np.ndarray]:
        return rows, rows.column(RANGE).to_numpy()


@dataclass(frozen=True)
class FirstAndLast:
    """A step that keeps each key's first and last row by a column: all that other ranges need."""

    keys: KeyColumns
    column: Column

    def reads(self, needed: Names) -> Names:
        return needed.union(self.keys.names, [self.column.id])

    def run(self, batches: Batches, task: Task, needed: Names) -> Batches:
        for rows in batches:
            keys = KeyGroups(rows, self.keys, without_nulls(rows, [self.column]))
            groups = SortedSide(rows, keys, self.column, [], False).sorted
            ends = np.concatenate([groups.edges[:-2], groups.edges[1:-1] - 1])
            yield rows.take(keys.rows_of(np.unique(groups.order[ends])))
