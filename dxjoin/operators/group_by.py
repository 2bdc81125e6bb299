"""The two GBY steps of Hive's GBY -> RS -> GBY."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from dxjoin import types
from dxjoin.cost.sample import at_random, scale_up
from dxjoin.exchange.chunks import Chunk, Portion, frames_of
from dxjoin.exchange.stage import Names
from dxjoin.exchange.task import Batches, Task
from dxjoin.expr.tree import Column
from dxjoin.io.scratch import ScratchFile
from dxjoin.kernels.aggregate import Aggregation
from dxjoin.kernels.frames import stack, weight
from dxjoin.kernels.index import WordIndex
from dxjoin.kernels.keys import KeyColumns, heavy_words
from dxjoin.kernels.rows import Rows
from dxjoin.operators.buckets import ranges_of
from dxjoin.operators.endings import ByHash, in_buckets

_HOT_SHARE = 0.02
_CHECKED_ROWS = 16_384
_SPILL_BUCKETS = 1024
_WORKING_COPIES = 4
"""Grouping a frame takes about this many times its size."""


@dataclass(frozen=True)
class Partial:
    """Aggregates each task's rows by hash, for as long as that reduces them."""

    aggregation: Aggregation
    mode: str
    threshold: float
    check_rows: int
    node: int

    def reads(self, needed: Names) -> Names:
        return frozenset(self.aggregation.inputs)

    def run(self, batches: Batches, task: Task, needed: Names) -> Batches:
        aggregation = self.aggregation
        hashing = self.mode != "sort" or not aggregation.keys
        states: list[pl.DataFrame] = []
        unchecked = 0
        others = set(aggregation.inputs) - set(aggregation.keys)
        for batch in batches:
            rows = batch.read(aggregation.keys).beside(batch.only(others))
            unchecked += rows.height
            if hashing and self.mode == "adaptive" and unchecked >= self.check_rows:
                hashing, unchecked = self._reduces(rows), 0
            if not hashing:
                rows, cold = self._hot_and_cold(rows)
                task.tally.add(self.node, "rows passed", cold.height)
                yield Rows.of(aggregation.unaggregated(cold.frame(aggregation.inputs)))
            if rows.height:
                task.tally.add(self.node, "rows hashed", rows.height)
                states.append(aggregation.partial(rows))
            if sum(map(weight, states)) * _WORKING_COPIES > task.budget.task:
                yield self._merged(states)
        if states:
            yield self._merged(states)

    def _reduces(self, rows: Rows) -> bool:
        """Whether the batch has few enough groups, as some of its rows suggest.

        Its first rows show keys that come in runs, and rows from all over show those that do not.
        """
        if not self.aggregation.keys or self._repeats(rows.slice(0, _CHECKED_ROWS), rows.height):
            return True
        if rows.height <= _CHECKED_ROWS:
            return False
        some = at_random(rows.height, _CHECKED_ROWS / rows.height, np.random.default_rng(0))
        return self._repeats(rows.take(some), rows.height)

    def _repeats(self, some: Rows, height: int) -> bool:
        """Few keys repeat in a sample even if all do in the batch, so the count is projected."""
        index = WordIndex(KeyColumns.grouping(self.aggregation.keys).encode(some).values)
        if index.distinct <= self.threshold * some.height:
            return True
        return scale_up(np.bincount(index.groups), some.height / height) <= self.threshold * height

    def _hot_and_cold(self, rows: Rows) -> tuple[Rows, Rows]:
        """Hot keys are aggregated regardless, or all their rows would go to one task."""
        words = KeyColumns.grouping(self.aggregation.keys).encode(rows).values
        if not (hot := list(heavy_words(words, _HOT_SHARE))):
            return Rows([], 0), rows
        is_hot = WordIndex(np.array(hot, np.int64)).find(words) >= 0
        return rows.where(is_hot), rows.where(~is_hot)

    def _merged(self, states: list[pl.DataFrame]) -> Rows:
        merged = states[0] if len(states) == 1 else self.aggregation.merge(stack(states))
        states.clear()
        return Rows.of(merged)


@dataclass(frozen=True)
class FinalByHash:
    """Finishes groups whose rows, or states, all come to this task. It spills if they are many."""

    aggregation: Aggregation
    from_rows: bool
    arguments: tuple[Column, ...]

    def reads(self, needed: Names) -> Names:
        return frozenset(self._names)

    @property
    def _names(self) -> tuple[str, ...]:
        aggregation = self.aggregation
        return aggregation.inputs if self.from_rows else (*aggregation.keys, *aggregation.state)

    def run(self, batches: Batches, task: Task, needed: Names) -> Batches:
        aggregation, limit = self.aggregation, task.budget.task // _WORKING_COPIES
        file, spilled = ScratchFile(task.settings.scratch_directory), list[Chunk]()
        states: list[pl.DataFrame] = []
        for rows in batches:
            states.append(aggregation.partial(rows) if self.from_rows else rows.frame(self._names))
            if len(states) > 1 and sum(map(weight, states)) > limit:
                states = [aggregation.merge(stack(states))]
                if weight(states[0]) > limit / 2 and aggregation.keys:
                    spilled += self._spill(states.pop(), file, task)
        if spilled:
            spilled += self._spill(stack(states), file, task) if states else []
            yield from self._from_disk(spilled, limit)
        elif states:
            merged = self.from_rows and len(states) == 1
            yield Rows.of(
                aggregation.final(states[0] if merged else aggregation.merge(stack(states)))
            )
        elif not aggregation.keys:
            empty = pl.DataFrame(schema={c.id: types.storage(c.type) for c in self.arguments})
            yield Rows.of(aggregation.final(aggregation.partial(Rows.of(empty))))

    def _spill(self, states: pl.DataFrame, file: ScratchFile, task: Task) -> list[Chunk]:
        by = ByHash(KeyColumns.grouping(self.aggregation.keys), _SPILL_BUCKETS, salt=2)
        split = in_buckets(Rows.of(states), tuple(states.columns), by, Counter(), task.budget.task)
        return [chunk.spilled(file, task) for chunk in split]

    def _from_disk(self, chunks: list[Chunk], limit: int) -> Iterator[Rows]:
        aggregation = self.aggregation
        names = [*aggregation.keys, *aggregation.state]
        sizes = sum(np.diff(chunk.starts) * (chunk.bytes / chunk.starts[-1]) for chunk in chunks)
        for buckets in ranges_of(np.asarray(sizes), limit):
            if frames := list(frames_of(chunks, names, Portion(buckets), limit)):
                yield Rows.of(aggregation.final(aggregation.merge(stack(frames))))


@dataclass(frozen=True)
class FinalBySort:
    """Finishes sorted states. A group is done when the key changes, so the order is kept."""

    aggregation: Aggregation

    def reads(self, needed: Names) -> Names:
        return frozenset([*self.aggregation.keys, *self.aggregation.state])

    def run(self, batches: Batches, task: Task, needed: Names) -> Batches:
        aggregation = self.aggregation
        names = [*aggregation.keys, *aggregation.state]
        open_group: list[pl.DataFrame] = []
        for rows in batches:
            states = aggregation.merge(stack([*open_group, rows.frame(names)]), by_sort=True)
            open_group = [states.tail(1)]
            yield Rows.of(aggregation.final(states.head(-1)))
        for states in open_group:
            yield Rows.of(aggregation.final(states))
