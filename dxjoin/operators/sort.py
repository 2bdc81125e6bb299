"""Sorting inside a task, and the sample from which a sort's ranges are chosen."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from dxjoin.exchange.stage import Names, Stored
from dxjoin.exchange.task import Batches, Task
from dxjoin.kernels.frames import compact, contiguous, weight
from dxjoin.kernels.ordering import Ordering
from dxjoin.kernels.rows import Rows
from dxjoin.operators.buckets import ROW_BYTES

WEIGHT = "weight"
"""The column that has each row's bytes."""
_BOUND_CHARACTERS = 1024


@dataclass(frozen=True)
class Sorted:
    """A part that sorts each of these in turn."""

    stored: tuple[Stored, ...]
    ordering: Ordering

    def batches(self, task: Task, needed: Names) -> Batches:
        names = sorted(needed.union(self.ordering.names))
        for stored in self.stored:
            if frames := list(stored.frames(task, names)):
                frame = contiguous(frames)
                frames.clear()
                yield Rows.of(frame).take(self.ordering.order(frame))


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
            positions = self.ordering.top(rows.frame(self.ordering.names), self.count)
            best.append(rows.take(positions).frame(names))
            if len(best) > 1:
                both = contiguous(best)
                best = [compact(both[self.ordering.top(both, self.count)])]
        yield from map(Rows.of, best)


@dataclass(frozen=True)
class Weigh:
    """A step that adds WEIGHT. Rows that are wide may sort together, so a count would mislead."""

    def reads(self, needed: Names) -> Names:
        return needed - {WEIGHT}

    def run(self, batches: Batches, task: Task, needed: Names) -> Batches:
        for rows in batches:
            frame = rows.frame(sorted(self.reads(needed)))
            weights, even = np.zeros(frame.height, np.float32), float(ROW_BYTES)
            for series in frame.get_columns():
                if series.dtype in (pl.String, pl.Binary):
                    weights += series.cast(pl.Binary).bin.size().fill_null(0).to_numpy()
                    even += ROW_BYTES
                else:
                    even += weight(series.to_frame()) / max(frame.height, 1)
            weights += even
            yield Rows.of(frame).beside(Rows.of(pl.Series(WEIGHT, weights).to_frame()))


@dataclass(frozen=True)
class EveryFewBytes:
    """An ending that gives the keys of a row in every `step` bytes, and the bytes it stands for."""

    keys: tuple[str, ...]
    step: float
    seed: int
    shortened: bool
    """Whether the start of a long text will do, as it does for a bound."""

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.keys, WEIGHT)

    def __call__(self, batches: Batches, task: Task) -> list[pl.DataFrame]:
        random, drawn = np.random.default_rng((self.seed, task.index)), []
        for rows in batches:
            reached = np.cumsum(rows.column(WEIGHT).to_numpy(), dtype=np.float64)
            count = int(np.ceil(reached[-1] / self.step))
            share = reached[-1] / count
            places = np.searchsorted(reached, (np.arange(count) + random.random(count)) * share)
            numbers, times = np.unique(places.clip(0, rows.height - 1), return_counts=True)
            keys = rows.take(numbers.astype(np.uint32)).frame(self.keys)
            if self.shortened:
                keys = keys.with_columns(pl.col(pl.String).str.head(_BOUND_CHARACTERS))
            drawn.append(compact(keys).with_columns(pl.Series(WEIGHT, times * share)))
        return drawn
