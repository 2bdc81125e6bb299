"""The stages of a sort, a top-k and a limit."""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from dxjoin.exchange.chunks import Portion
from dxjoin.exchange.dataset import Dataset
from dxjoin.exchange.stage import Part, Piped, Stored
from dxjoin.exchange.task import QUERY
from dxjoin.execution.stages.stage_runner import StageRunner
from dxjoin.execution.stages.stream import FromParts, Placed, Stream
from dxjoin.kernels.frames import contiguous
from dxjoin.kernels.ordering import Ordering
from dxjoin.operators.buckets import bucket_bytes, ranges_of
from dxjoin.operators.endings import ByRange
from dxjoin.operators.sort import WEIGHT, EveryFewBytes, Sorted, Top, Weigh
from dxjoin.operators.steps import Slice
from dxjoin.plan.logical import SortKey

_BOUNDS_PER_TASK = 4
_SAMPLE_ROWS_PER_BOUND = 32
_MOST_BOUNDS = 8192
_CACHED_ROWS = 2**17


def ordering_of(keys: tuple[SortKey, ...]) -> Ordering:
    firsts = list({key.column: key for key in reversed(keys)}.values())
    unique = [key for key in dict.fromkeys(keys) if key in firsts]
    return Ordering(
        tuple(key.column.id for key in unique),
        tuple(key.descending for key in unique),
        tuple(key.nulls_last for key in unique),
    )


class Sorter:
    def __init__(self, stages: StageRunner) -> None:
        self._stages = stages

    def sorted(self, stream: Stream, ordering: Ordering, label: str, name: str = "") -> Stream:
        """Hold the rows, pick bounds from a sample, split by range, and sort each range."""
        stages, title = self._stages, f"sort_{label}"
        weighed = stream.then(Weigh(), (*stream.names, WEIGHT))
        held = stages.keep(name or stream.title or f"scan_{label}", weighed)
        size = float(bucket_bytes(held).sum())
        tasks = stages.options.buckets or math.ceil(size / stages.task_bytes(size))
        # Two more stages would take longer than one thread does to sort these.
        few = (
            held.rows <= _CACHED_ROWS and size < stages.budget.batch and not stages.options.buckets
        )
        if tasks <= 1 or few or not held.rows:
            stages.tally.add(QUERY, "bytes_shuffled", held.bytes)
            whole = FromParts([(Sorted((Stored(held.id),), ordering), None)])
            return Stream(whole, stream.names, datasets=(held,), title=title)
        by, sizes = self._bounds(held, ordering, tasks, label)
        dataset = stages.keep(f"split_{label}", Stream.of(held, stream.names), by)
        placed: Placed = []
        for first, last in stages.ranges(sizes):
            if last == first + 1 and first % 2 and by.ordering == ordering:  # All its rows tie.
                shares = (
                    math.ceil(sizes[first] / stages.task_bytes(size)) if stages.by_position else 1
                )
                portions = (
                    Portion((first, last), n, max(shares, 1)) for n in range(max(shares, 1))
                )
                placed += [(Stored(dataset.id, None, portion), None) for portion in portions]
            else:
                placed.append(
                    (
                        Sorted(in_batches(dataset, dataset.bucket_rows, (first, last)), ordering),
                        None,
                    )
                )
        return Stream(FromParts(placed, size), stream.names, datasets=(dataset,), title=title)

    def top(self, stream: Stream, ordering: Ordering, count: int, width: float) -> Stream:
        """The stream, less some rows that cannot be among the first `count`."""
        if 8 * count * width > self._stages.budget.batch:
            return stream
        return stream.then(Top(ordering, count))

    def limited(self, stream: Stream, count: int | None, offset: int, label: str) -> Stream:
        stop = 0 if count is None else offset + count
        if stop and isinstance(stream.origin, FromParts) and len(stream.origin.placed) == 1:
            return replace(stream.then(Slice(offset, stop)), bucketing=None)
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

    def sample(
        self, held: Dataset, keys: tuple[str, ...], parts: int, label: str, shortened: bool = False
    ) -> pl.DataFrame:
        """Keys of weighed rows, each with the bytes it stands for: enough to size so many parts."""
        step = float(bucket_bytes(held).sum()) / (parts * _SAMPLE_ROWS_PER_BOUND)
        ending = EveryFewBytes(keys, step, self._stages.options.seed, shortened)
        drawn = self._stages.run(f"sample_{label}", Stream.of(held, ending.names), ending)
        return contiguous([frame for frames in drawn for frame in frames])

    def _bounds(
        self, held: Dataset, ordering: Ordering, tasks: int, label: str
    ) -> tuple[ByRange, np.ndarray]:
        """Bounds with about the same bytes between them, and each bucket's estimated bytes."""
        options = self._stages.options
        count = options.buckets or max(tasks * _BOUNDS_PER_TASK, 2 * held.rows // _CACHED_ROWS)
        count = min(count, _MOST_BOUNDS)
        sample = ordering.sort(self.sample(held, ordering.names, count, label, shortened=True))
        weights, keys = sample[WEIGHT].to_numpy(), sample.select(ordering.names)
        reached = np.cumsum(weights)
        bounds = keys[np.unique(np.searchsorted(reached, np.arange(count) * reached[-1] / count))]
        by = ByRange(ordering, bounds.unique(maintain_order=True))
        if (first := bounds.select(pl.first())).n_unique() == first.height:
            by = ByRange(ordering.first(1), first)  # The first column alone spreads the rows.
        buckets = by.ordering.buckets(keys.select(by.ordering.names), by.bounds)
        return by, np.bincount(buckets, weights, by.count)


def in_batches(
    dataset: Dataset, rows: np.ndarray, buckets: tuple[int, int], most: float = math.inf
) -> tuple[Stored, ...]:
    """A range of buckets, in runs that are small enough to be sorted and gathered in the cache."""
    runs = ranges_of(rows[slice(*buckets)], min(most, _CACHED_ROWS))
    return tuple(
        Stored(dataset.id, None, Portion((buckets[0] + a, buckets[0] + b))) for a, b in runs
    )
