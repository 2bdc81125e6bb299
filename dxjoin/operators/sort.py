"""Sorting inside a task."""

from dataclasses import dataclass

import polars as pl

from dxjoin.exchange.stage import Names, Stored
from dxjoin.exchange.task import Batches, Task
from dxjoin.kernels.frames import stack
from dxjoin.kernels.partition import Ordering
from dxjoin.kernels.rows import Rows


@dataclass(frozen=True)
class Sorted:
    """A part that sorts what it reads."""

    stored: Stored
    ordering: Ordering

    def batches(self, task: Task, needed: Names) -> Batches:
        names = sorted(needed.union(self.ordering.names))
        if frames := list(self.stored.frames(task, names)):
            frame = stack(frames)
            frames.clear()
            yield Rows.of(self.ordering.sort(frame))


@dataclass(frozen=True)
class Top:
    """A step that keeps a task's first `count` rows in this order."""

    ordering: Ordering
    count: int

    def reads(self, needed: Names) -> Names:
        return needed.union(self.ordering.names)

    def run(self, batches: Batches, task: Task, needed: Names) -> Batches:
        names = sorted(self.reads(needed))
        best: list[pl.DataFrame] = []
        for rows in batches:
            # Only the keys are sorted, and only the winners' other columns are gathered.
            keys = rows.frame(self.ordering.names).with_row_index("position")
            positions = self.ordering.top(keys, self.count)["position"].to_numpy()
            best.append(rows.take(positions).frame(names))
            if len(best) > 1:
                best = [self.ordering.top(stack(best), self.count)]
        yield from map(Rows.of, best)
