"""Steps that take a batch at a time: Hive's FIL and SEL, limits, and counting."""

import time
from dataclasses import dataclass

from dxjoin.exchange.stage import Names
from dxjoin.exchange.task import Batches, Task
from dxjoin.expr.tree import Column, Expr, columns_of, ids_of
from dxjoin.kernels.compute import computed, where
from dxjoin.kernels.rows import Rows
from dxjoin.kernels.stopwatch import phase


class KeepsColumns:
    def reads(self, needed: Names) -> Names:
        return needed


@dataclass(frozen=True)
class Count(KeepsColumns):
    """Ends a plan node's steps: counts its rows, and the time that no node below has claimed."""

    node: int
    rows: bool = True
    """False in the middle of a node, where only the time counts."""
    phase: str = "other"

    def run(self, batches: Batches, task: Task, needed: Names) -> Batches:
        rows: Rows | None = Rows([], 0)
        while rows is not None:
            task.check()
            start, claimed = time.perf_counter(), task.clock.claimed
            with phase(self.phase):
                rows = next(batches, None)
            own = time.perf_counter() - start - (task.clock.claimed - claimed)
            task.clock.claimed += own
            task.tally.add(self.node, "seconds", own)
            task.tally.add(self.node, "rows", rows.height if rows and self.rows else 0)
            if rows and rows.height:
                yield rows


@dataclass(frozen=True)
class Filter:
    predicate: Expr

    def reads(self, needed: Names) -> Names:
        return needed.union(ids_of(columns_of(self.predicate)))

    def run(self, batches: Batches, task: Task, needed: Names) -> Batches:
        return (where(rows, self.predicate) for rows in batches)


@dataclass(frozen=True)
class Project:
    exprs: tuple[tuple[Column, Expr], ...]

    def reads(self, needed: Names) -> Names:
        values = (value for column, value in self.exprs if column.id in needed)
        return frozenset(ids_of(columns_of(*values)))

    def run(self, batches: Batches, task: Task, needed: Names) -> Batches:
        wanted = {column.id: value for column, value in self.exprs if column.id in needed}
        return (computed(rows, wanted) for rows in batches)


@dataclass(frozen=True)
class Slice(KeepsColumns):
    """Rows `start` to `stop` of one task. It reads no further."""

    start: int
    stop: int

    def run(self, batches: Batches, task: Task, needed: Names) -> Batches:
        seen = 0
        while seen < self.stop and (rows := next(batches, None)) is not None:
            if seen + rows.height > self.start:
                yield rows.slice(max(self.start - seen, 0), self.stop - seen)
            seen += rows.height
