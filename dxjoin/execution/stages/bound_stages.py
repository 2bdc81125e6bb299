"""The stage that makes a filter from a table's bounds."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from dxjoin import types
from dxjoin.exchange.task import Batches, Task
from dxjoin.execution.stages.stage_runner import StageRunner
from dxjoin.execution.stages.stream import Stream
from dxjoin.io import pruning
from dxjoin.io.source import KeyRanges
from dxjoin.kernels.covers import Covered, cover
from dxjoin.kernels.keys import KeyColumns
from dxjoin.kernels.stopwatch import phase
from dxjoin.operators.key_filter import OwnKeys, RowFilter
from dxjoin.operators.scan import Nothing
from dxjoin.plan.physical import Reach


def bound_filter(stages: StageRunner, stream: Stream, reach: Reach, label: str) -> RowFilter:
    """It is small enough to travel with the tasks."""
    found = stages.run(f"filter_{label}", stream.to_be_reread(), _Cover(reach), counted=False)
    kind, stored = Covered(cover(found)), types.storage(reach.column.type)
    ends = kind.ranges
    if isinstance(stored, pl.Datetime):
        ends = ends.astype(object) * pruning.NANOSECONDS[stored.time_unit]
    skips = stored.is_integer() or isinstance(stored, pl.Date | pl.Datetime)
    return RowFilter(
        stages.reserve(0),
        kind,
        (reach.column,),
        (False,),
        KeyRanges(ends[:, 0], ends[:, 1]) if skips else None,
        label,
        optional=True,
        own=OwnKeys(Nothing(), KeyColumns((), ())),
    )


@dataclass(frozen=True)
class _Cover:
    reach: Reach

    @property
    def names(self) -> tuple[str, ...]:
        return self.reach.names

    def __call__(self, batches: Batches, task: Task) -> np.ndarray:
        with phase("filtering"):
            return cover([cover([self.reach.of(rows)]) for rows in batches])
