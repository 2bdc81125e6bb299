"""Making a filter from one table's keys, and applying it to another's rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from dxjoin.exchange.stage import Dataset, Names, Part, Stored
from dxjoin.exchange.store import STORE
from dxjoin.exchange.task import QUERY, Batches, Tally, Task
from dxjoin.expr.tree import Column, ids_of
from dxjoin.io.source import KeyRanges
from dxjoin.kernels.filters import KeyFilter, covering_ranges, merge_ranges
from dxjoin.kernels.gather import take
from dxjoin.kernels.keys import KeyColumns
from dxjoin.kernels.rows import Rows
from dxjoin.operators.endings import Keep, Kept

BITS = "bits"
_TRIAL_ROWS = 50_000
_RETRY_EVERY = 8
_USELESS_SHARE = 0.9


@dataclass(frozen=True)
class KeptFilter(Kept):
    ranges: np.ndarray
    keys: int


@dataclass(frozen=True)
class FillFilter:
    """An ending that adds a task's keys to a filter of its own. Readers merge them."""

    dataset: str
    keys: KeyColumns
    kind: KeyFilter
    with_ranges: bool

    @property
    def names(self) -> tuple[str, ...]:
        return self.keys.names

    def __call__(self, batches: Batches, task: Task) -> KeptFilter:
        bits, ranges, count = np.zeros(self.kind.words, np.uint64), [], 0
        for rows in batches:
            count += rows.height
            words = self.keys.encode(rows).matchable()
            self.kind.add(bits, words)
            if self.with_ranges and len(words):
                ranges.append(covering_ranges(words))
        kept = _keep(self.dataset, bits, task)
        return KeptFilter(kept.bucket_rows, kept.bytes, {}, merge_ranges(ranges), count)


@dataclass(frozen=True)
class MergeFilters:
    """An ending that merges many tasks' filters, so that not every worker need fetch them all."""

    dataset: str
    parts: str
    words: int
    names: tuple[str, ...] = ()

    def __call__(self, batches: Batches, task: Task) -> Kept:
        return _keep(self.dataset, _merged(self.parts, self.words, task), task)


def _keep(dataset: str, bits: np.ndarray, task: Task) -> Kept:
    return Keep(dataset, (BITS,), None)(iter([Rows.of(pl.DataFrame({BITS: bits}))]), task)


def _merged(dataset: str, words: int, task: Task) -> np.ndarray:
    bits = np.zeros(words, np.uint64)
    for piece in range(len(task.datasets[dataset].homes)):
        offset = 0
        for frame in Stored(dataset, [piece]).frames(task, [BITS]):
            bits[offset : offset + frame.height] |= frame[BITS].to_numpy()
            offset += frame.height
    return bits


@dataclass(frozen=True)
class OwnKeys:
    """Where each worker reads a filter's keys, when that is cheaper than being sent the filter."""

    part: Part
    keys: KeyColumns


@dataclass(frozen=True)
class RowFilter:
    """A finished filter, and the columns that it is to test."""

    dataset: Dataset
    kind: KeyFilter
    columns: tuple[Column, ...]
    nulls_equal: tuple[bool, ...]
    ranges: KeyRanges | None
    source: str
    optional: bool
    """Whether a task may stop applying it, on finding that it drops few rows."""
    own: OwnKeys | None = None
    source_rows: int | None = None

    def on(self, mapping: Mapping[Column, Column]) -> "RowFilter | None":
        """The same filter on equal columns, if there is one for each."""
        if all(column in mapping for column in self.columns):
            return replace(self, columns=tuple(mapping[column] for column in self.columns))
        return None

    def step(self, node: int) -> "ApplyFilter":
        keys = KeyColumns(ids_of(self.columns), self.nulls_equal)
        return ApplyFilter(
            self.dataset.id, self.kind, keys, node, self.source, self.optional, self.own
        )


@dataclass
class _Record:
    """How a filter has done in this process. Threads may lose a count, which does no harm."""

    tested: int = 0
    passed: int = 0
    batches: int = 0

    def skips(self) -> bool:
        """A filter that drops little is still tried now and then, in case the rows are sorted."""
        self.batches += 1
        useless = self.tested > _TRIAL_ROWS and self.passed > _USELESS_SHARE * self.tested
        return useless and self.batches % _RETRY_EVERY != 0


@dataclass(frozen=True)
class ApplyFilter:
    dataset: str
    kind: KeyFilter
    keys: KeyColumns
    node: int
    source: str
    optional: bool
    own: OwnKeys | None

    def reads(self, needed: Names) -> Names:
        return needed.union(self.keys.names)

    def run(self, batches: Batches, task: Task, needed: Names) -> Batches:
        counter = f"dropped by {self.kind.name} of {self.source}"
        task.tally.add(self.node, counter, 0)
        record = STORE.once(self.dataset, self.node, _Record, task)
        for rows in batches:
            if self.optional and record.skips():
                yield rows
                continue
            kept = rows.only(needed).where(self._passed(rows, task))
            record.tested += rows.height
            record.passed += kept.height
            task.tally.add(self.node, counter, rows.height - kept.height)
            if kept.height:
                yield kept

    def _bits(self, task: Task) -> np.ndarray:
        if self.own is None:
            return _merged(self.dataset, self.kind.words, task)
        bits, keys = np.zeros(self.kind.words, np.uint64), self.own.keys
        apart = replace(task, tally=Tally())
        for rows in self.own.part.batches(apart, frozenset(keys.names)):
            self.kind.add(bits, keys.encode(rows).matchable())
        task.tally.add(QUERY, "bytes_read", apart.tally.get((QUERY, "bytes_read"), 0))
        return bits

    def _passed(self, rows: Rows, task: Task) -> np.ndarray:
        bits = STORE.once(self.dataset, BITS, lambda: self._bits(task), task)
        distinct, codes = rows.distinct(self.keys.names)
        words = self.keys.encode(distinct)
        passed = self.kind.test(bits, words.values)
        passed = passed if words.valid is None else passed & words.valid
        return passed if codes is None else take(passed, codes)
