"""Joins inside tasks: against a table that every worker has, or bucket against bucket."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from dxjoin import types
from dxjoin.exchange.chunks import Portion
from dxjoin.exchange.stage import Names, Part, Stored
from dxjoin.exchange.task import QUERY, Batches, Tally, Task
from dxjoin.expr.tree import ids_of
from dxjoin.kernels.frames import rebatch, weight
from dxjoin.kernels.join import JoinSpec, SideSpec, Table
from dxjoin.kernels.keys import KeyColumns
from dxjoin.kernels.nearest import NearestSpec
from dxjoin.kernels.rows import Rows
from dxjoin.plan.physical import HashJoin, Side, other, preserves

_INDEX_BYTES_PER_ROW = 32


@dataclass(frozen=True)
class Joining:
    """A join as its tasks see it."""

    spec: JoinSpec
    node: int
    build: Side

    @classmethod
    def of(cls, join: HashJoin, build: Side) -> "Joining":
        nearest = None
        if on := join.nearest:
            assert build == "right"
            nearest = NearestSpec(on.right, on.left, on.direction, on.strict, on.tolerance)
        spec = JoinSpec(
            _side(join, build),
            _side(join, other(build)),
            join.how not in ("semi", "anti", "mark"),
            join.condition,
            join.mark.id if join.mark else None,
            frozenset(column.id for column in join.columns),
            nearest,
        )
        return cls(spec, join.id, build)

    def swapped(self) -> "Joining":
        return Joining(self.spec.swapped(), self.node, other(self.build))

    def narrowed(self, needed: Names) -> "Joining":
        """The join with only the columns that it takes to give these."""
        spec = self.spec
        used = needed.union(ids_of(spec.compared))
        build, probe = (
            replace(
                side,
                dtypes={n: t for n, t in side.dtypes.items() if n in used or n in side.keys.names},
            )
            for side in (spec.build, spec.probe)
        )
        return replace(self, spec=replace(spec, build=build, probe=probe, output=needed))

    def reads(self, needed: Names) -> Names:
        return frozenset(self.narrowed(needed).spec.probe.dtypes)

    def indexed(self, dataset: str, buckets: tuple[int, int]) -> Stored:
        """Some buckets of the build side. In an as-of join, their rows' order decides ties."""
        return Stored(dataset, None, Portion(buckets, in_order=self.spec.nearest is not None))

    def gathered(self, batches: Batches, task: Task) -> Batches:
        """Long batches, for a join that goes through its whole build side for each."""
        spec = self.spec
        if not (spec.totals or (spec.search and spec.build.alone and not spec.pairs)):
            return batches
        frames = (rows.frame(spec.probe.dtypes) for rows in batches)
        return (Rows.of(frame.rechunk()) for frame in rebatch(frames, task.budget.batch // 4))

    def count_matches(self, side: Side, matched: np.ndarray, task: Task) -> None:
        if task.settings.analyze:
            task.tally.add(self.node, f"matched {side}", int(matched.sum()))

    def run(
        self,
        build: Iterator[pl.DataFrame],
        probe: Callable[[], Batches],
        task: Task,
        memory: float,
        counts: tuple[bool, bool] = (True, True),
    ) -> Batches:
        """Join two sides that this task has to itself.

        A build side over `memory`, which no hashing helps if it is one key, is taken a table at a
        time, and the probe side is read again for each. `counts` says for which of the build and
        the probe side this task reports the matched rows.
        """
        spec, analyze = self.spec, task.settings.analyze
        flags: list[np.ndarray] = []
        whole = True
        for frames, last in _tables(build, math.inf if spec.nearest else memory):
            table, whole = Table(spec, frames), whole and last
            frames.clear()
            tracked = spec.build.alone or analyze
            seen = np.zeros(table.rows.height, np.bool_) if tracked else None
            for number, rows in enumerate(self.gathered(probe(), task)):
                matched = yield from table.probe(rows, task.budget.batch, seen, analyze, whole)
                if not whole:
                    flags[number : number + 1] = [
                        np.packbits(matched) | (flags[number] if number < len(flags) else 0)
                    ]
                    if last:
                        matched = np.unpackbits(flags[number], count=rows.height).view(np.bool_)
                        yield from spec.alone(spec.probe, rows, matched)
                if last and counts[1]:
                    self.count_matches(other(self.build), matched, task)
            if seen is not None:
                yield from spec.alone(spec.build, table.rows, seen)
                if counts[0]:
                    self.count_matches(self.build, seen, task)


@dataclass(frozen=True)
class Probe:
    """A step that joins its rows with a table built once in each process, from `part`."""

    joining: Joining
    dataset: str
    part: Part

    def reads(self, needed: Names) -> Names:
        return self.joining.reads(needed)

    def run(self, batches: Batches, task: Task, needed: Names) -> Batches:
        joining = self.joining.narrowed(needed)
        seen, analyze = None, task.settings.analyze
        batches = joining.gathered(batches, task)
        # Read first: while one thread builds the table, the others do their own reading.
        first = list(itertools.islice(batches, 1))
        if not first and task.index:
            return
        table = task.shared(
            (self.dataset, joining.node, needed), lambda: self._table(joining.spec, task)
        )
        if analyze:
            seen = np.zeros(table.rows.height, np.bool_)
        while first or (first := list(itertools.islice(batches, 1))):
            matched = yield from table.probe(first.pop(), task.budget.batch, seen, analyze)
            joining.count_matches(other(joining.build), matched, task)
        if seen is not None:
            task.tally.add(joining.node, f"matched {joining.build}", np.packbits(seen))

    def _table(self, spec: JoinSpec, task: Task) -> Table:
        own, names = replace(task, tally=Tally()), spec.build.dtypes
        batches = self.part.batches(own, frozenset(names))
        table = Table(spec, [rows.frame(names) for rows in batches])
        for key in [key for key in own.tally if key[0] == QUERY]:
            task.tally.add(*key, own.tally.pop(key))
        task.once[f"{self.dataset} {self.joining.node}"] = own.tally
        return table


@dataclass(frozen=True)
class JoinBuckets:
    """A part that joins a range of buckets of two datasets."""

    joining: Joining
    build: Stored
    probe: Stored
    counts: tuple[bool, bool] = (True, True)
    more: tuple[Stored, ...] = ()
    """Further rows of the build side."""

    def batches(self, task: Task, needed: Names) -> Batches:
        joining = self.joining.narrowed(needed)
        names = list(joining.spec.build.dtypes)
        return joining.run(
            (frame for part in (self.build, *self.more) for frame in part.frames(task, names)),
            lambda: self.probe.batches(task, frozenset(joining.spec.probe.dtypes)),
            task,
            task.budget.task / 2,
            self.counts,
        )


@dataclass(frozen=True)
class ProbeBuckets:
    """A step for rows that are in buckets already: task i joins the dataset's i-th range."""

    joining: Joining
    dataset: str
    ranges: tuple[tuple[int, int], ...]

    def reads(self, needed: Names) -> Names:
        return self.joining.reads(needed)

    def run(self, batches: Batches, task: Task, needed: Names) -> Batches:
        joining = self.joining.narrowed(needed)
        build = joining.indexed(self.dataset, self.ranges[task.index])
        frames = build.frames(task, list(joining.spec.build.dtypes))
        return joining.run(frames, lambda: batches, task, float("inf"))


def key_columns(join: HashJoin, side: Side) -> KeyColumns:
    names = ids_of(join.key_columns(side))
    return KeyColumns(names, tuple(key.nulls_equal for key in join.keys))


def _side(join: HashJoin, side: Side) -> SideSpec:
    dtypes = {column.id: types.storage(column.type) for column in join.input(side).columns}
    keys = key_columns(join, side)
    if side == "left" and join.how in ("semi", "mark"):
        return SideSpec(keys, dtypes, "matched" if join.how == "semi" else "marked")
    totals = join.totals if side == "right" else ()
    return SideSpec(keys, dtypes, "unmatched" if preserves(join.how, side) else None, totals)


def _tables(
    frames: Iterator[pl.DataFrame], memory: float
) -> Iterator[tuple[list[pl.DataFrame], bool]]:
    """Groups of frames that fit in memory once indexed, each with whether it is the last."""
    group: list[pl.DataFrame] = []
    size = 0
    for frame in frames:
        needs = weight(frame) + _INDEX_BYTES_PER_ROW * frame.height
        if group and size + needs > memory:
            yield group, False
            group, size = [], 0
        group.append(frame)
        size += needs
    yield group, True
