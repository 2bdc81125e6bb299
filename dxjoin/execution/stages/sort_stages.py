"""The stages of a sort, a top-k and a limit."""

import math
from dataclasses import replace

import polars as pl

from dxjoin.exchange.chunks import Portion
from dxjoin.exchange.stage import Dataset, Part, Piped, Stored
from dxjoin.exchange.task import QUERY
from dxjoin.execution.measuring import Measurer
from dxjoin.execution.stages.stage_runner import StageRunner
from dxjoin.execution.stages.stream import FromParts, Placed, Stream
from dxjoin.kernels.frames import stack
from dxjoin.kernels.partition import Ordering
from dxjoin.operators.buckets import bucket_bytes
from dxjoin.operators.endings import ByRange
from dxjoin.operators.sort import Sorted, Top
from dxjoin.operators.steps import Slice
from dxjoin.plan.logical import SortKey

_BOUNDS_PER_TASK = 4
_SAMPLE_ROWS_PER_BOUND = 32
_MOST_BOUNDS = 8192


def ordering_of(keys: tuple[SortKey, ...]) -> Ordering:
    firsts = list({key.column: key for key in reversed(keys)}.values())
    unique = [key for key in dict.fromkeys(keys) if key in firsts]
    return Ordering(
        tuple(key.column.id for key in unique),
        tuple(key.descending for key in unique),
        tuple(key.nulls_last for key in unique),
    )


class Sorter:
    def __init__(self, stages: StageRunner, measurer: Measurer) -> None:
        self._stages, self._measurer = stages, measurer

    def sorted(self, stream: Stream, ordering: Ordering, label: str, name: str = "") -> Stream:
        """Hold the rows, pick bounds from a sample, split by range, and sort each range."""
        stages, title = self._stages, f"sort_{label}"
        held = stages.keep(name or stream.title or f"scan_{label}", stream)
        size = float(bucket_bytes(held).sum())
        tasks = stages.options.buckets or math.ceil(size / stages.task_bytes(size))
        if tasks <= 1 or not held.rows:
            stages.tally.add(QUERY, "bytes_shuffled", held.bytes)
            whole = FromParts([(Sorted(Stored(held.id), ordering), None)])
            return Stream(whole, stream.names, datasets=(held,), title=title)
        by = self._bounds(held, ordering, tasks, label)
        dataset = stages.keep(f"split_{label}", Stream.of(held, stream.names), by)
        placed: Placed = []
        for first, last in stages.ranges(sizes := bucket_bytes(dataset)):
            stored = Stored(dataset.id, None, Portion((first, last)))
            all_equal = last == first + 1 and first % 2 and by.ordering == ordering
            if not all_equal:
                placed.append((Sorted(stored, ordering), None))
                continue
            shares = math.ceil(sizes[first] / stages.task_bytes(size)) if stages.by_position else 1
            for share in range(shares := max(shares, 1)):
                portion = Portion((first, last), share, shares)
                placed.append((replace(stored, portion=portion), None))
        return Stream(FromParts(placed, size), stream.names, datasets=(dataset,), title=title)

    def top(self, stream: Stream, ordering: Ordering, count: int, width: float) -> Stream:
        """The stream, less some rows that cannot be among the first `count`."""
        if 8 * count * width > self._stages.budget.batch:
            return stream
        return stream.then(Top(ordering, count))

    def limited(self, stream: Stream, count: int | None, offset: int, label: str) -> Stream:
        stop = 0 if count is None else offset + count
        early = stream.then(Slice(0, stop)) if stop else stream
        dataset = self._stages.keep(f"limit_{label}", early, enough=stop)
        stop = stop or dataset.rows
        placed: Placed = []
        start = 0
        for piece, rows in enumerate(dataset.piece_rows.tolist()):
            first, last = max(offset - start, 0), min(stop - start, rows)
            if first < last:
                part: Part = Piped(Stored(dataset.id, [piece]), (Slice(first, last),), 0)
                placed.append((part, dataset.homes[piece]))
            start += rows
        return Stream(FromParts(placed, dataset.bytes), stream.names, datasets=(dataset,))

    def _bounds(self, held: Dataset, ordering: Ordering, tasks: int, label: str) -> ByRange:
        count = 1 if self._stages.options.buckets else _BOUNDS_PER_TASK
        count = min(tasks * count, _MOST_BOUNDS)
        rows = count * _SAMPLE_ROWS_PER_BOUND
        draws = self._measurer.thinned(f"sample_{label}", held, ordering.names, rows)
        sample = ordering.sort(stack([part.frame for part in draws]))
        bounds = sample.gather_every(max(sample.height // count, 1))
        first = bounds.select(pl.first())
        if first.n_unique() == first.height:  # The first column alone spreads the rows.
            return ByRange(ordering.first(1), first)
        return ByRange(ordering, bounds.unique(maintain_order=True))
