"""The stages that join methods are made of."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from dask.utils import format_bytes

from dxjoin.cost.model import Size
from dxjoin.cost.profile import Profile
from dxjoin.errors import TooLargeError
from dxjoin.exchange.dataset import Dataset
from dxjoin.exchange.stage import Part, Stored
from dxjoin.execution.stages.filter_stages import FilterMaker
from dxjoin.execution.stages.ordered_stages import cut_by_range
from dxjoin.execution.stages.stage_runner import StageRunner
from dxjoin.execution.stages.stream import Bucketing, FromParts, FromSource, Placed, Stream
from dxjoin.expr.tree import ids_of
from dxjoin.joins import Broadcast, Shuffle
from dxjoin.kernels.keys import KeyColumns
from dxjoin.operators.buckets import ROW_BYTES, bucket_bytes, join_parts, join_work
from dxjoin.operators.endings import ByHash, Splitter
from dxjoin.operators.hash_join import Joining, Probe, ProbeBuckets, key_columns
from dxjoin.operators.key_filter import RowFilter
from dxjoin.plan.logical import Key
from dxjoin.plan.physical import Choice, HashJoin, Node, Side, Transfer, other, preserves

_HOT = 1.5
"""A bucket with this many tasks' worth of work is divided."""


class Results(Protocol):
    """The streams of a plan's nodes."""

    as_run: dict[int, Node]

    def stream(self, node: Node) -> Stream: ...

    def streams(self, nodes: Sequence[Node]) -> list[Stream]:
        """Several nodes' streams, with the stages below them run at the same time."""

    def hold(self, node: Node, by: Splitter | None = None) -> Dataset: ...

    def restrict(self, node: Node, row_filter: RowFilter) -> None: ...

    def profile(self, node: Node) -> Profile: ...


class JoinStages:
    def __init__(self, stages: StageRunner, results: Results) -> None:
        self._stages, self._results = stages, results
        self._filters = FilterMaker(stages)

    def filter_of(self, transfer: Transfer, hold: bool, forced: bool = False) -> RowFilter | None:
        """A filter for the target, of the keys of the source.

        The source is kept for its join if `hold` says so, or if it would be costly to compute
        again. Otherwise only its keys are read.
        """
        results, source = self._results, transfer.source
        if hold or not results.stream(source).plain:
            results.hold(source)
        return self._filters.make(results.stream(source), transfer, results.profile(source), forced)

    def will_hold(self, join: HashJoin) -> Node | None:
        """The side that is sure to be computed and kept as it is, if there is one."""
        small = join.input(join.choice.build)
        if not isinstance(join.choice.method, Broadcast) or isinstance(small, HashJoin):
            return None
        stream = self._results.stream(small)
        reread = not join.choice.forced and self._rereadable(stream, small)
        return None if reread or stream.held else small

    def send_filter(self, join: HashJoin, source: Side) -> None:
        if not join.keys:
            return
        sender, target = join.input(source), join.input(other(source))
        pairs = zip(
            join.key_columns(source), join.key_columns(other(source)), join.keys, strict=True
        )
        keys = tuple(Key(own, theirs, key.nulls_equal) for own, theirs, key in pairs)
        self._results.stream(target)  # So that the filter goes on its result, not inside it.
        transfer = Transfer(sender, target, keys, sender.rows)
        if row_filter := self.filter_of(transfer, False, join.choice.forced):
            self._results.restrict(target, row_filter)

    def exchange(self, join: HashJoin, side: Side) -> None:
        self._exchanged(join, side)

    def join_in_place(self, join: HashJoin, build: Side) -> Stream:
        stages, results, small = self._stages, self._results, join.input(build)
        stream, limit = results.stream(small), stages.budget.broadcast
        part: Part
        if not join.choice.forced and (size := self._rereadable(stream, small)):
            dataset = stages.reserve(size.bytes)
            part = stages.whole(stream, stream.names)
            datasets = (dataset, *stream.datasets)
        else:
            dataset = results.hold(small)
            size = Size(dataset.rows, dataset.width)
            if size.table_bytes <= limit:
                dataset = stages.spread(f"spread_{small.label}", dataset, stream.names)
            part, datasets = Stored(dataset.id), (dataset,)
        if size.table_bytes > limit:
            excess = (
                f"{small.label} takes {format_bytes(int(size.table_bytes))} once indexed, over the "
                f"broadcast_limit of {format_bytes(limit)}"
            )
            if join.choice.forced:
                raise TooLargeError(f"{excess}. Raise the limit, or use method 'auto'.")
            results.as_run[join.id] = replace(join, choice=Choice(Shuffle(), build, excess, False))
            return self.join_buckets(join)
        large = join.input(other(build))
        if results.stream(large).table_bytes + size.table_bytes > 2 * limit:
            results.hold(large)  # That frees the tables of the joins before this one.
        probe = results.stream(large)
        probe = replace(
            probe,
            datasets=(*probe.datasets, *datasets),
            table_bytes=probe.table_bytes + size.table_bytes,
        )
        return self._joined(probe.then(Probe(Joining.of(join, build), dataset.id, part)), join)

    def join_buckets(self, join: HashJoin) -> Stream:
        stages, build = self._stages, join.choice.build
        self._results.streams([join.left, join.right])
        # An as-of join indexes its right side, so only its left can stay in place.
        for side in (other(build),) if join.nearest else (other(build), build):
            if (stream := self._without_exchange(join, side)) is not None:
                return stream
        count = self._bucket_count(join)
        small, large = stages.overlap.together(
            [partial(self._exchanged, join, side, None, count) for side in (build, other(build))]
        )
        joining = Joining.of(join, build)
        work = join_work(small, large, joining.spec.multiplies)
        # Input bytes bound a task's memory. Output is streamed, so it only needs spreading.
        spread = max(stages.task_bytes(work.sum()), work.sum() / (4 * stages.runner.threads))
        shares = work / spread
        sizes = bucket_bytes(small) + bucket_bytes(large)
        ranges = stages.ranges(sizes + (shares > _HOT) * stages.task_bytes(sizes.sum()) * _HOT)
        placed: Placed = []
        datasets = [small, large]
        for first, last in ranges:
            if cut := cut_by_range(stages, join, small, large, (first, last)):
                placed += [(part, None) for part in cut.parts]
                datasets += cut.datasets
                continue
            worth = float(shares[first:last].sum())
            if stages.options.partition_rows:
                most = max(side.bucket_rows[first:last].sum() for side in (small, large))
                worth = min(most / stages.options.partition_rows / 4, 3)
            count = math.ceil(worth) if worth > _HOT and last == first + 1 else 1
            parts = join_parts(
                joining,
                small,
                large,
                (first, last),
                count,
                stages.by_position,
                stages.settings.analyze,
            )
            stages.tally.add(join.id, "hot buckets", int(len(parts) > 1))
            placed += [(part, None) for part in parts]
        bucketing = None
        if len(placed) == len(ranges) and join.how != "full":
            sides = [s for s in (build, other(build)) if not preserves(join.how, other(s))]
            key = zip(*(key_columns(join, side).names for side in sides), strict=True)
            bucketing = Bucketing(tuple(map(frozenset, key)), ranges)
        origin = FromParts(placed, float(work.sum()))
        return self._joined(Stream(origin, (), datasets=tuple(datasets), bucketing=bucketing), join)

    def _joined(self, stream: Stream, join: HashJoin) -> Stream:
        size = join.rows * (self._results.profile(join).width(join.columns) + ROW_BYTES)
        if stream.bucketing and join.how == "inner":
            pairs = [{key.left.id, key.right.id} for key in join.keys]
            parts = (p.union(*(pair for pair in pairs if pair & p)) for p in stream.bucketing.key)
            stream = replace(stream, bucketing=replace(stream.bucketing, key=tuple(parts)))
        return replace(
            stream,
            names=ids_of(join.columns),
            peak_bytes=max(stream.peak_bytes, size),
            title=f"join_{join.label}",
        )

    def _rereadable(self, stream: Stream, node: Node) -> Size | None:
        """The most that a table can take, if each worker had better read it than be sent it."""
        origin, stages = stream.origin, self._stages
        if not (isinstance(origin, FromSource) and stream.plain):
            return None
        size = Size(origin.rows, origin.width)
        unfiltered = node.rows > origin.rows / 2 and not stream.datasets
        cheaper = stages.task_count(stream) == 1 or (stages.runner.workers > 1 and unfiltered)
        return size if cheaper and size.table_bytes <= stages.budget.broadcast else None

    def _exchanged(
        self, join: HashJoin, side: Side, keys: KeyColumns | None = None, count: int = 0
    ) -> Dataset:
        results, node = self._results, join.input(side)
        count = count or self._bucket_count(join)
        by = ByHash(keys or key_columns(join, side), count, not preserves(join.how, side))
        held = results.stream(node).held
        if held and held.keys == by.keys and len(held.bucket_rows) == count:
            return held
        return results.hold(node, by)

    def _bucket_count(self, join: HashJoin) -> int:
        """That of a side which is in buckets of the key already, if there is one."""
        results = self._results
        for side in (join.choice.build, other(join.choice.build)):
            held = results.stream(join.input(side)).held
            if held and held.keys == key_columns(join, side):
                return len(held.bucket_rows)
        sizes = (n.rows * results.profile(n).width(n.columns) for n in (join.left, join.right))
        return self._stages.bucket_count(sum(sizes))

    def _without_exchange(self, join: HashJoin, side: Side) -> Stream | None:
        """The join, if this side is in buckets of its key already and the other's buckets fit."""
        stream = self._results.stream(join.input(side))
        bucketing, keys = stream.bucketing, key_columns(join, other(side))
        if not (bucketing and (positions := bucketing.positions(key_columns(join, side).names))):
            return None
        subset = KeyColumns(
            tuple(keys.names[p] for p in positions), tuple(keys.nulls_equal[p] for p in positions)
        )
        dataset = self._exchanged(join, other(side), subset, bucketing.count)
        sizes = bucket_bytes(dataset)
        if max(sizes[a:b].sum() for a, b in bucketing.ranges) > self._stages.budget.task / 4:
            return None
        self._stages.tally.add(join.id, "exchange skipped", 1)
        step = ProbeBuckets(Joining.of(join, other(side)), dataset.id, bucketing.ranges)
        stream = replace(
            stream,
            datasets=(*stream.datasets, dataset),
            bucketing=None if preserves(join.how, other(side)) else bucketing,
        )
        return self._joined(stream.then(step), join)
