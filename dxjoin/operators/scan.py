"""Parts that read an input."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import dask
import polars as pl

from dxjoin.exchange import transport
from dxjoin.exchange.stage import Names
from dxjoin.exchange.store import STORE
from dxjoin.exchange.task import QUERY, Batches, Task
from dxjoin.expr.tree import columns_of
from dxjoin.io.source import Selection, Split, late_rows
from dxjoin.kernels.rows import Rows

_URGENT = 10**6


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
        return late_rows(self.split, self.selection)


@dataclass(frozen=True)
class Converted:
    """A partition of a Dask DataFrame. Dask hands it over; after a loss it is computed again."""

    convert: Callable[[Any], pl.DataFrame]
    partition: Any = None
    graph: Any = None
    key: Any = None

    def batches(self, task: Task, needed: Names) -> Batches:
        yield Rows.of(self.convert(self._again(task) if self.partition is None else self.partition))

    def _again(self, task: Task) -> Any:
        if not (worker := transport.current_worker()):
            return dask.get(self.graph, [self.key])[0]
        from distributed import get_client

        def submit() -> Any:
            # Naming a worker keeps the tasks out of the scheduler's queue, which would wait for
            # a free thread that rescheduled tasks never leave.
            placing = {"workers": [worker.address], "allow_other_workers": True}
            return get_client().get(
                self.graph, [self.key], sync=False, priority=_URGENT, **placing
            )[0]

        # Waiting here could take the very thread that the partition needs, so come back later.
        future = STORE.once(task.settings.query, self.key, submit, task)
        if not future.done():
            time.sleep(0.05)
            raise transport.Lost(self.key)
        return future.result()


@dataclass(frozen=True)
class Nothing:
    def batches(self, task: Task, needed: Names) -> Batches:
        return iter(())
