"""A range or as-of join's bucket that hashing leaves too large: no key, or one hot key.

It is cut again, by ranges of a column that the join compares.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from dxjoin import types
from dxjoin.exchange.chunks import Portion
from dxjoin.exchange.dataset import Dataset
from dxjoin.exchange.stage import Stored
from dxjoin.execution.stages.stage_runner import StageRunner
from dxjoin.execution.stages.stream import FromParts, Stream
from dxjoin.expr.inequalities import Search
from dxjoin.expr.tree import Column, ids_of
from dxjoin.kernels.frames import stack
from dxjoin.kernels.ordering import Ordering
from dxjoin.operators.buckets import Ranges, bucket_bytes, ranges_of
from dxjoin.operators.endings import ByRange, Thin
from dxjoin.operators.hash_join import JoinBuckets, Joining, key_columns
from dxjoin.operators.range_cut import RANGE, ByRangeNumber, CopyToRanges, FirstAndLast, Loosest
from dxjoin.plan.physical import HashJoin, Side, other, preserves

_BOUNDS_PER_TASK = 4
_SAMPLE_ROWS_PER_BOUND = 32
_MOST_TASKS = 2048
_MOST_TASKS_BY_ROWS = 4
_STANDS_OUT = 4
"""A bucket that is not this many times the mean has many keys, and is no larger than the rest."""


@dataclass
class RangeParts:
    """The tasks that join the bucket, and the datasets that they read."""

    parts: list[JoinBuckets] = field(default_factory=list)
    datasets: list[Dataset] = field(default_factory=list)


def cut_by_range(
    stages: StageRunner, join: HashJoin, build: Dataset, probe: Dataset, buckets: tuple[int, int]
) -> RangeParts | None:
    """None for other joins, and if the side to be indexed is small enough for one task."""
    joining, window = Joining.of(join, join.choice.build), slice(*buckets)
    if not (join.nearest or joining.spec.search):
        return None
    sizes = [bucket_bytes(side) for side in (build, probe)]
    shares = [size[window].sum() / stages.task_bytes(sum(map(np.sum, sizes))) for size in sizes]
    if rows := stages.options.partition_rows:
        shares = [
            min(side.bucket_rows[window].sum() / rows / 2, _MOST_TASKS_BY_ROWS / 2)
            for side in (build, probe)
        ]
    if (shares[0] if join.nearest else min(shares)) <= 1:
        return None
    sides = {joining.build: build, other(joining.build): probe}
    cutter = _Cutter(stages, join, sides, buckets, min(math.ceil(sum(shares)), _MOST_TASKS))
    if on := join.nearest:
        hot = sizes[0][window].sum() >= min(_STANDS_OUT * sizes[0].mean(), sizes[0].sum())
        alike = types.storage(on.left.type) == types.storage(on.right.type)
        # A right row may be chosen from several ranges, so none knows that it never was.
        if not (hot and alike) or preserves(join.how, "right"):
            return None
        cutter.as_of(on.left, on.right)
    else:
        cutter.ranges()
    # A single task would be taken to have just the bucket's rows, which is so, but gains nothing.
    return cutter.cut if len(cutter.cut.parts) > 1 else None


class _Cutter:
    def __init__(
        self,
        stages: StageRunner,
        join: HashJoin,
        sides: dict[Side, Dataset],
        buckets: tuple[int, int],
        tasks: int,
    ) -> None:
        self._stages, self._join, self._tasks = stages, join, tasks
        self._sides, self._buckets = sides, buckets
        self.cut = RangeParts()

    def as_of(self, left: Column, right: Column) -> None:
        """Both sides by the same bounds. A task also sees where the other ranges begin and end."""
        join, bounds = self._join, self._bounds({"left": left, "right": right})
        if bounds is None:
            return
        probe, build = self._split("left", left, bounds), self._split("right", right, bounds)
        ranges = self._ranges(bucket_bytes(probe) + bucket_bytes(build))
        step = FirstAndLast(key_columns(join, "right"), right)
        ends = self._keep("ends", self._by_range("right", build, ranges).then(step))
        joining = Joining.of(join, "right")
        for number, (first, last) in enumerate(ranges):
            own = joining.indexed(build.id, (first, last))
            if last == first + 1 and first % 2:  # All are tied, so only their ends can be chosen.
                own = Stored(ends.id, [number])
            others = Stored(ends.id, [piece for piece in range(len(ranges)) if piece != number])
            rows = Stored(probe.id, None, Portion((first, last)))
            self.cut.parts.append(JoinBuckets(joining, own, rows, (False, True), (others,)))
        self._stages.tally.add(join.id, "uncounted right", 1)
        self._stages.tally.add(join.id, "ranges", len(ranges))

    def ranges(self) -> None:
        """One side stays whole in its ranges, so only there can a row be known to have no partner.

        If the other side's must be known too, a second pass turns the sides about.
        """
        how = self._join.how
        kept: Side = "right" if how == "right" else "left"
        if how == "inner" and self._search("left").second and not self._search("right").second:
            kept = "right"  # Points divide cleanly.
        self._pass(kept, True)
        if self.cut.parts and (how == "full" or self._stages.settings.analyze):
            self._pass(other(kept), False)

    def _pass(self, kept: Side, pairs: bool) -> None:
        search, copied = self._search(kept), other(kept)
        column = search.first[0].own
        bounds = self._bounds({kept: column})
        if bounds is None:
            bounds = pl.Series([None], dtype=types.storage(column.type))
        whole = self._split(kept, column, bounds)
        ranges = self._ranges(bucket_bytes(whole))
        stream = self._stream(copied).then(self._copying(kept, whole, ranges, search))
        copies = self._keep(
            "copy", replace(stream, names=(*stream.names, RANGE)), ByRangeNumber(len(ranges))
        )
        joining = Joining.of(self._join, copied)
        spec = replace(joining.spec, build=replace(joining.spec.build, alone=None))
        joining = replace(joining, spec=replace(spec, pairs=spec.pairs and pairs))
        own_sizes, copied_sizes = bucket_bytes(whole), bucket_bytes(copies)
        for number, buckets in enumerate(ranges):
            own = Stored(whole.id, None, Portion(buckets))
            theirs = Stored(copies.id, None, Portion((number, number + 1)))
            if copied_sizes[number] <= own_sizes[slice(*buckets)].sum():
                self.cut.parts.append(JoinBuckets(joining, theirs, own, (False, True)))
            else:
                self.cut.parts.append(JoinBuckets(joining.swapped(), own, theirs, (True, False)))
        self._stages.tally.add(self._join.id, "ranges", len(ranges) * pairs)

    def _copying(self, kept: Side, whole: Dataset, ranges: Ranges, search: Search) -> CopyToRanges:
        columns = tuple(Column.new(bound.own.name, bound.own.type) for bound in search.bounds)
        found = self._stages.run(
            f"bounds_{self._join.label}",
            self._by_range(kept, whole, ranges),
            Loosest(search.bounds, columns),
        )
        nothing = pl.DataFrame(schema={c.id: types.storage(c.type) for c in columns}).clear(1)
        loosest = stack([nothing if row is None else row for row in found]).rechunk()
        loosest = loosest.with_columns(pl.Series(RANGE, range(len(ranges)), pl.Int32))
        return CopyToRanges(loosest, search.on(columns))

    def _search(self, side: Side) -> Search:
        search = Joining.of(self._join, side).spec.search
        assert search is not None
        return search

    def _bounds(self, columns: dict[Side, Column]) -> pl.Series | None:
        """Distinct values in order, with about as many of the sides' rows between each two."""
        count, stages = self._tasks * _BOUNDS_PER_TASK, self._stages
        rows = sum(self._sides[side].bucket_rows[slice(*self._buckets)].sum() for side in columns)
        values = []
        for side, column in columns.items():
            share = min(count * _SAMPLE_ROWS_PER_BOUND / rows, 1)
            thin = Thin((column.id,), share, stages.options.seed)
            drawn = stages.run(f"sample_{self._join.label}", self._stream(side), thin)
            values += [draw.frame.to_series() for draws in drawn for draw in draws]
        sample = pl.concat(values).drop_nulls().sort()
        bounds = sample.gather_every(max(len(sample) // count, 1)).unique(maintain_order=True)
        return bounds if len(bounds) else None

    def _ranges(self, sizes: np.ndarray) -> Ranges:
        return ranges_of(sizes, sizes.sum() / self._tasks)

    def _split(self, side: Side, column: Column, bounds: pl.Series) -> Dataset:
        by = ByRange(Ordering((column.id,), (False,), (True,)), bounds.to_frame(column.id))
        return self._keep("cut", self._stream(side), by)

    def _keep(
        self, verb: str, stream: Stream, by: ByRange | ByRangeNumber | None = None
    ) -> Dataset:
        self.cut.datasets.append(self._stages.keep(f"{verb}_{self._join.label}", stream, by))
        return self.cut.datasets[-1]

    def _stream(self, side: Side) -> Stream:
        """The side's rows in the bucket, in their order."""
        dataset = self._sides[side]
        pieces = range(len(dataset.piece_rows))
        size = math.ceil(len(pieces) / self._tasks)
        parts = [
            Stored(dataset.id, pieces[n : n + size], self._portion(self._buckets))
            for n in pieces[::size]
        ]
        return self._over(side, dataset, parts)

    def _by_range(self, side: Side, dataset: Dataset, ranges: Ranges) -> Stream:
        return self._over(
            side, dataset, [Stored(dataset.id, None, self._portion(own)) for own in ranges]
        )

    def _portion(self, buckets: tuple[int, int]) -> Portion:
        return Portion(buckets, in_order=self._join.nearest is not None)

    def _over(self, side: Side, dataset: Dataset, parts: list[Stored]) -> Stream:
        names = ids_of(self._join.input(side).columns)
        return Stream(FromParts([(part, None) for part in parts]), names, datasets=(dataset,))
