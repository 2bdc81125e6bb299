"""The stages of a window: an exchange by its keys, and a sort of partitions that fit no task."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from dxjoin.cost.profile import fixed_width
from dxjoin.exchange.chunks import Portion
from dxjoin.exchange.dataset import Dataset
from dxjoin.exchange.stage import Part, Stored
from dxjoin.execution.stages.sort_stages import Sorter, in_batches, ordering_of
from dxjoin.execution.stages.stage_runner import StageRunner
from dxjoin.execution.stages.stream import Bucketing, FromParts, Placed, Stream
from dxjoin.expr.tree import ids_of
from dxjoin.kernels.keys import KeyColumns
from dxjoin.kernels.rows import Rows
from dxjoin.operators import steps
from dxjoin.operators.buckets import ROW_BYTES
from dxjoin.operators.endings import ByHash
from dxjoin.operators.sort import WEIGHT, Weigh
from dxjoin.operators.window.across import Numbered, Summarise, WindowedAcross, surveyed
from dxjoin.operators.window.steps import Leading, WholePartitions, Windowed, Windowing
from dxjoin.plan.logical import SortKey, Window
from dxjoin.plan.physical import Operator

_LEAST_SHEET_ROWS = 2**17
"""Fewer rows do not repay the stages that would spread them over the threads."""
_WORKING_BYTES = 128
"""For each row: its sort keys, and the row numbers of its partition, peers and frame."""
_BATCH_BY_BATCH = steps.Count | steps.Filter | steps.Project | Leading | Windowed


class WindowStages:
    def __init__(self, node: Operator, window: Window, stages: StageRunner, sorter: Sorter) -> None:
        self._node, self._window, self._stages, self._sorter = node, window, stages, sorter
        self._windowing = Windowing(ids_of(window.keys), window.order, window.calls)
        self._names, self._title = ids_of(node.columns), f"window_{node.label}"

    def stream(self, stream: Stream) -> Stream:
        stages, keys = self._stages, self._windowing.keys
        if _has_whole_partitions(stream, keys):
            stages.tally.add(self._node.id, "exchange skipped", 1)
            return self._within_tasks(stream)
        stream = self._leading(stream)
        count = stages.bucket_count(max(stream.origin.bytes, stream.peak_bytes))
        by = ByHash(KeyColumns.grouping(keys), count) if keys else None
        uneven = bool(keys) and not all(fixed_width(c.type) for c in self._node.inputs[0].columns)
        weighed = stream.then(Weigh(), (*stream.names, WEIGHT)) if uneven else stream
        dataset = stages.keep(stream.title or f"split_{self._node.label}", weighed, by)
        stages.tally.add(self._node.id, "bytes_shuffled" if by else "bytes_held", dataset.bytes)
        held = Stream.of(dataset, stream.names)
        rows = self._by_weight(dataset, by) if by and uneven else dataset.bucket_rows
        large = rows > self._most_rows(dataset)
        if not keys and large[0]:
            return self._across_tasks(held)
        ranges = stages.ranges(rows * (dataset.width + ROW_BYTES) * ~large) if keys else ((0, 1),)
        placed: Placed = [(self._whole(dataset, buckets, rows), None) for buckets in ranges]
        within = self._within_tasks(replace(held, origin=FromParts(placed, dataset.bytes)))
        if not large.any():
            bucketing = Bucketing(tuple(frozenset([key]) for key in keys), ranges)
            return replace(within, bucketing=bucketing if keys else None)
        across = self._across_tasks(replace(held, origin=self._buckets(dataset, rows * large)))
        placed = [part for own in (across, within) for part in stages.piped(own, self._names)]
        datasets = (dataset, *across.datasets)
        return Stream(
            FromParts(placed, dataset.bytes), self._names, (), datasets, title=self._title
        )

    def _most_rows(self, dataset: Dataset) -> int:
        """The most that a task sorts at once."""
        fits = self._stages.budget.task / (3 * dataset.width + _WORKING_BYTES)
        if not self._window.keys:  # One partition would leave the other threads idle.
            size = dataset.width + ROW_BYTES
            fits = min(
                fits, max(self._stages.task_bytes(size * dataset.rows) / size, _LEAST_SHEET_ROWS)
            )
        return self._stages.options.partition_rows or max(int(fits), 1)

    def _leading(self, stream: Stream) -> Stream:
        if self._window.top is None:
            return stream
        column, count = self._window.top
        return stream.then(
            Leading(self._windowing, dict(self._window.calls)[column].function, count)
        )

    def _within_tasks(self, stream: Stream) -> Stream:
        stream = self._leading(stream).then(Windowed(self._windowing), self._names)
        return replace(stream, title=self._title)

    def _by_weight(self, dataset: Dataset, by: ByHash) -> np.ndarray:
        """Each bucket's rows, where one that is wider than most counts as several."""
        parts = math.ceil(dataset.rows / self._most_rows(dataset))
        if parts <= 1 or self._stages.options.partition_rows:
            return dataset.bucket_rows
        sample = self._sorter.sample(dataset, by.keys.names, parts, self._node.label)
        _, buckets = by.split(Rows.of(sample), Counter())
        sizes = np.bincount(buckets, sample[WEIGHT].to_numpy(), by.count)
        rows: np.ndarray = np.maximum(dataset.bucket_rows, sizes / (dataset.width + ROW_BYTES))
        return rows

    def _whole(self, dataset: Dataset, buckets: tuple[int, int], rows: np.ndarray) -> Part:
        """The buckets in this range that fit a task. A large one stands alone, and is left out."""
        if not self._window.keys:
            return WholePartitions((Stored(dataset.id),))
        batches = in_batches(dataset, rows, buckets, most := self._most_rows(dataset))
        fitting = (
            own for own in batches if own.portion.buckets and rows[own.portion.buckets[0]] <= most
        )
        return WholePartitions(tuple(fitting))

    def _buckets(self, dataset: Dataset, rows: np.ndarray) -> FromParts:
        """Those with any of these rows, each in shares that fit a task."""
        placed: Placed = []
        for bucket in np.flatnonzero(rows).tolist():
            shares = math.ceil(rows[bucket] / self._most_rows(dataset))
            shares = shares if self._stages.by_position else 1
            portions = (Portion((bucket, bucket + 1), share, shares) for share in range(shares))
            placed += [(Stored(dataset.id, None, portion), None) for portion in portions]
        return FromParts(placed, float(rows.sum()) * (dataset.width + ROW_BYTES))

    def _across_tasks(self, stream: Stream) -> Stream:
        stages, label, windowing = self._stages, self._node.label, self._windowing
        if order := (*map(SortKey, self._window.keys), *self._window.order):
            stream = self._sorter.sorted(stream, ordering_of(order), label)
        dataset = stream.held or stages.keep(f"sort_{label}", stream)
        sheets = self._sheets(dataset)
        stages.tally.add(self._node.id, "sheets", len(sheets))
        held = Stream(FromParts(sheets), stream.names, datasets=(dataset,))
        atlas, reaches = surveyed(
            windowing, stages.run(f"survey_{label}", held, Summarise(windowing))
        )
        step = WindowedAcross(windowing, [part for part, _ in sheets], atlas, reaches)
        numbered: Placed = [(Numbered(sheet), home) for sheet, (_, home) in enumerate(sheets)]
        origin = FromParts(numbered, dataset.bytes)
        return Stream(origin, self._names, (step,), (dataset,), title=self._title)

    def _sheets(self, dataset: Dataset) -> Placed:
        placed: Placed = []
        for piece, rows in enumerate(dataset.piece_rows.tolist()):
            shares = math.ceil(rows / self._most_rows(dataset))
            stored = (Stored(dataset.id, [piece], Portion(None, n, shares)) for n in range(shares))
            placed += [(part, dataset.homes[piece]) for part in stored]
        return placed


def _has_whole_partitions(stream: Stream, keys: tuple[str, ...]) -> bool:
    """Whether a window below has left each of these partitions in one batch."""
    return (
        bool(stream.bucketing and stream.bucketing.positions(keys))
        and isinstance(stream.origin, FromParts)
        and all(isinstance(part, WholePartitions) for part, _ in stream.origin.placed)
        and all(isinstance(step, _BATCH_BY_BATCH) for step in stream.steps)
    )
