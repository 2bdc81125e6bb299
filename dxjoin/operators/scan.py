"""Parts that read an input."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from dxjoin.exchange.stage import Names
from dxjoin.exchange.task import QUERY, Batches, Task
from dxjoin.expr.tree import columns_of
from dxjoin.io.source import Selection, Split, late_rows
from dxjoin.kernels.rows import Rows
from dxjoin.kernels.stopwatch import phase


def narrowed(selection: Selection, needed: Names) -> Selection:
    names = needed | {column.id for column in columns_of(selection.predicate)}
    names |= {name for name, _ in selection.ranges}
    return replace(selection, columns={k: v for k, v in selection.columns.items() if k in names})


@dataclass(frozen=True)
class Read:
    """Hive's TS."""

    split: Split
    selection: Selection
    node: int

    def batches(self, task: Task, needed: Names) -> Batches:
        def meter(size: int) -> None:
            task.tally.add(QUERY, "bytes_read", size)
            task.tally.add(self.node, "bytes_read", size)

        task.tally.add(self.node, "rows_read", self.split.rows)
        return late_rows(self.split, self.selection, meter)


@dataclass(frozen=True)
class Converted:
    """A partition of a Dask DataFrame, which Dask hands over."""

    convert: Callable[[Any], pl.DataFrame]
    partition: Any = None

    def given(self, partition: Any) -> "Converted":
        return replace(self, partition=partition)

    def batches(self, task: Task, needed: Names) -> Batches:
        with phase("reading"):
            rows = Rows.of(self.convert(self.partition))
        yield rows


@dataclass(frozen=True)
class Nothing:
    def batches(self, task: Task, needed: Names) -> Batches:
        return iter(())
