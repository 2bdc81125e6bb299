"""Making a filter from one table's keys, and applying it to another's rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from dxjoin import types
from dxjoin.exchange.chunks import Chunk, Portion
from dxjoin.exchange.dataset import Dataset
from dxjoin.exchange.piece import Piece
from dxjoin.exchange.stage import Names, Part, Stored
from dxjoin.exchange.task import QUERY, Batches, Tally, Task
from dxjoin.expr.tree import Column, ids_of
from dxjoin.io import pruning
from dxjoin.io.source import KeyRanges
from dxjoin.kernels.covers import Covered
from dxjoin.kernels.filters import Bitmap, KeyFilter, merge_ranges
from dxjoin.kernels.gather import take
from dxjoin.kernels.keys import KeyColumns, Words
from dxjoin.kernels.rows import Rows
from dxjoin.kernels.stopwatch import phase

BITS = "bits"
_TRIAL_ROWS = 4096
_LEAST_ROWS_TRIED = 50_000
_USELESS_SHARE = 0.9


@dataclass(frozen=True)
class Filled:
    ranges: np.ndarray
    keys: int


@dataclass(frozen=True)
class FillFilter:
    """An ending that adds a task's keys to a filter of its own, kept as `buckets` equal slices."""

    dataset: str
    columns: KeyColumns
    kind: KeyFilter
    with_ranges: bool
    buckets: int
    keys = None

    @property
    def names(self) -> tuple[str, ...]:
        return self.columns.names

    def __call__(self, batches: Batches, task: Task) -> Piece:
        bits, ranges, count = np.zeros(self.kind.words, np.uint64), [], 0
        with phase("filtering"):
            for rows in batches:
                count += rows.height
                rows = rows.read(self.names) if self.with_ranges else rows
                words = self.columns.encode(rows).matchable()
                self.kind.add(bits, words)
                if self.with_ranges and len(words):
                    ranges.append(pruning.covering(rows.column(self.names[0])))
        piece = Piece.of(self.dataset, task)
        piece.note = Filled(merge_ranges(ranges), count)
        starts = slice_edges(self.kind.words, self.buckets)
        piece.add(Chunk(starts, bits.nbytes, pl.DataFrame({BITS: bits})), task)
        return piece


@dataclass(frozen=True)
class MergedSlice:
    """A part that merges one slice of every task's filter.

    Each worker merges a slice and the others fetch it there, so no worker moves more than the rest.
    """

    dataset: str
    bucket: int
    words: int

    def batches(self, task: Task, needed: Names) -> Batches:
        slices = Stored(self.dataset, None, Portion((self.bucket, self.bucket + 1)))
        yield Rows.of(pl.DataFrame({BITS: _merged(slices, self.words, task)}))


def slice_edges(words: int, slices: int) -> np.ndarray:
    return np.arange(slices + 1) * words // slices


def _merged(stored: Stored, words: int, task: Task) -> np.ndarray:
    """What is read is some filters of this size, end to end."""
    bits, offset = np.zeros(words, np.uint64), 0
    with phase("filtering"):
        for frame in stored.frames(task, [BITS]):
            for values in (chunk.to_numpy() for chunk in frame[BITS].get_chunks()):
                while len(values):
                    some, values = values[: words - offset], values[words - offset :]
                    bits[offset : offset + len(some)] |= some
                    offset = (offset + len(some)) % words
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
    kind: KeyFilter | Covered
    columns: tuple[Column, ...]
    nulls_equal: tuple[bool, ...]
    ranges: KeyRanges | None
    source: str
    optional: bool
    """Whether a batch may go unfiltered, if the filter would drop few of its rows."""
    own: OwnKeys | None = None
    source_rows: int | None = None

    def on(self, mapping: Mapping[Column, Column]) -> "RowFilter | None":
        """The same filter on equal columns, if there is one for each."""
        if all(column in mapping for column in self.columns):
            return replace(self, columns=tuple(mapping[column] for column in self.columns))
        return None

    def whole(self) -> "RowFilter":
        """The filter where it must keep all of a key's rows, or none."""
        exact = len(self.columns) == 1 and types.fits_int64(self.columns[0].type)
        return replace(self, optional=False, ranges=self.ranges if exact else None)

    def step(self, node: int) -> "ApplyFilter":
        keys = KeyColumns(ids_of(self.columns), self.nulls_equal)
        # A reader may skip some of a key's rows by the ranges, and then the rest must go too.
        ranges = None if self.optional or isinstance(self.kind, Bitmap) else self.ranges
        return ApplyFilter(
            self.dataset.id, self.kind, keys, node, self.source, self.optional, self.own, ranges
        )


@dataclass(frozen=True)
class ApplyFilter:
    dataset: str
    kind: KeyFilter | Covered
    keys: KeyColumns
    node: int
    source: str
    optional: bool
    own: OwnKeys | None
    ranges: KeyRanges | None

    def reads(self, needed: Names) -> Names:
        return needed.union(self.keys.names)

    def run(self, batches: Batches, task: Task, needed: Names) -> Batches:
        counter = f"dropped by {self.kind.name} of {self.source}"
        task.tally.add(self.node, counter, 0)
        for rows in batches:
            with phase("filtering"):
                kept = self._filtered(rows, task, needed)
            task.tally.add(self.node, counter, rows.height - kept.height)
            if kept.height:
                yield kept

    def _filtered(self, rows: Rows, task: Task, needed: Names) -> Rows:
        bits = task.shared(self.dataset, lambda: self._bits(task))
        name, *others = self.keys.names

        def test(values: pl.Series) -> np.ndarray:
            return self._passing(bits, self.keys.encode(Rows.named(name, values)))

        if not others and (kept := rows.matching(name, test)):
            return kept.only(needed)
        distinct, codes = rows.distinct(self.keys.names)
        words = self.keys.encode(distinct)
        if self.optional and codes is None and words.valid is None and self._useless(bits, words):
            return rows
        passed = self._passing(bits, words)
        return rows.only(needed).where(passed if codes is None else take(passed, codes))

    def _passing(self, bits: np.ndarray, words: Words) -> np.ndarray:
        passed = self.kind.test(bits, words.values)
        passed = passed if words.valid is None else passed & words.valid
        if self.ranges:
            found = np.flatnonzero(passed)
            values = words.values[found]
            before = self.ranges.low.searchsorted(values, "right") - 1
            passed[found] = (before >= 0) & (values <= np.append(self.ranges.high, 0)[before])
        return passed

    def _useless(self, bits: np.ndarray, words: Words) -> bool:
        """It depends on the batch alone, so a task that runs again keeps the same rows."""
        if len(words.values) < _LEAST_ROWS_TRIED:
            return False
        tried = words.values[:: len(words.values) // _TRIAL_ROWS].copy()
        return bool(self.kind.test(bits, tried).mean() > _USELESS_SHARE)

    def _bits(self, task: Task) -> np.ndarray:
        if self.own is None:
            return _merged(Stored(self.dataset), self.kind.words, task)
        bits, keys = np.zeros(self.kind.words, np.uint64), self.own.keys
        apart = replace(task, tally=Tally())
        for rows in self.own.part.batches(apart, frozenset(keys.names)):
            self.kind.add(bits, keys.encode(rows).matchable())
        task.tally.add(QUERY, "bytes_read", apart.tally.get((QUERY, "bytes_read"), 0))
        return bits
