"""Parts that read an input."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from dxjoin.expr.tree import columns_of
from dxjoin.io.source import Selection, Split
from dxjoin.kernels.rows import Rows
from dxjoin.lowering import transport
from dxjoin.lowering.stage import Names
from dxjoin.lowering.task import QUERY, Batches, Task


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
        task.tally.add(QUERY, "bytes_read", self.split.bytes)
        task.tally.add(self.node, "bytes_read", self.split.bytes)
        task.tally.add(self.node, "rows_read", self.split.rows)
        return map(Rows.of, self.split.read(self.selection))


@dataclass(frozen=True)
class Converted:
    """A partition of a Dask DataFrame. Dask hands it over; after a loss it is computed again."""

    convert: Callable[[Any], pl.DataFrame]
    partition: Any = None
    graph: Any = None
    key: Any = None

    def batches(self, task: Task, needed: Names) -> Batches:
        partition = self.partition
        if partition is None:
            import dask
            import distributed

            get = distributed.get_client().get if transport.current_worker() else dask.get
            partition = get(self.graph, [self.key])[0]
        yield Rows.of(self.convert(partition))


@dataclass(frozen=True)
class Nothing:
    def batches(self, task: Task, needed: Names) -> Batches:
        return iter(())
