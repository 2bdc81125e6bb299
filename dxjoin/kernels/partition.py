"""Hive's RS inside one task: which bucket each row goes to, by hash or by range."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numba import int32, int64, uint32

from dxjoin.kernels.compiled import AHEAD, kernel, mix, prefetch, reads, scale, writes
from dxjoin.kernels.memory import empty


def hash_buckets(words: np.ndarray, count: int, salt: int = 1) -> np.ndarray:
    """Each word's bucket. Each salt gives a hash that is independent of the table's own."""
    buckets = empty(len(words), np.int32)
    _hash_buckets(words, count, salt, buckets)
    return buckets


def counting_sort(buckets: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers in bucket order, and the count + 1 offsets at which buckets start."""
    rows, starts = empty(len(buckets), np.uint32), np.zeros(count + 2, np.uint32)
    _counting_sort(buckets, rows, starts)
    return rows, starts[:-1]


@dataclass(frozen=True)
class Ordering:
    names: tuple[str, ...]
    descending: tuple[bool, ...]
    nulls_last: tuple[bool, ...]

    def sort(self, frame: pl.DataFrame, stable: bool = False) -> pl.DataFrame:
        return self._sorted(frame, stable).collect(engine="in-memory")

    def top(self, frame: pl.DataFrame, count: int) -> pl.DataFrame:
        return self._sorted(frame, False).head(count).collect(engine="in-memory")

    def first(self, count: int) -> "Ordering":
        return Ordering(self.names[:count], self.descending[:count], self.nulls_last[:count])

    def buckets(self, keys: pl.DataFrame, bounds: pl.DataFrame) -> np.ndarray:
        """Bucket 2i + 1 has the rows equal to bound i, and the even buckets those in between.

        A repeated key therefore fills a bucket that needs no sorting, however large it is.
        `bounds` is sorted and distinct.
        """
        column, edges = keys.to_series(), bounds.to_series()
        if keys.width == 1 and _searchable(column) and _searchable(edges):
            values, ascending = column.to_physical().to_numpy(), edges.to_physical().to_numpy()
            ascending = ascending[::-1] if self.descending[0] else ascending
            below = np.searchsorted(ascending, values)
            found = 2 * below + (ascending.take(below, mode="clip") == values)
            return (2 * len(edges) - found if self.descending[0] else found).astype(np.int32)
        # A stable sort puts one copy of each bound just before its equals, and one just after.
        marked = pl.concat([bounds, keys, bounds]).with_row_index("position")
        position = self.sort(marked, stable=True)["position"].to_numpy().astype(np.int64)
        is_bound = (position < bounds.height) | (position >= bounds.height + keys.height)
        buckets = empty(keys.height, np.int32)
        buckets[position[~is_bound] - bounds.height] = np.cumsum(is_bound)[~is_bound]
        return buckets

    def _sorted(self, frame: pl.DataFrame, stable: bool) -> pl.LazyFrame:
        return frame.lazy().sort(
            self.names,
            descending=self.descending,
            nulls_last=self.nulls_last,
            maintain_order=stable,
        )


def _searchable(series: pl.Series) -> bool:
    if series.dtype.is_float():
        return not series.has_nulls() and not series.is_nan().any()
    plain = series.dtype.is_temporal() or (series.dtype.is_integer() and series.dtype != pl.Int128)
    return plain and not series.has_nulls()


@kernel(reads(int64), int64, int64, writes(int32))
def _hash_buckets(words: Any, count: int, salt: int, buckets: Any) -> None:
    for i in range(len(words)):
        buckets[i] = scale(mix(mix(words[i]) + np.uint64(salt)), count)


@kernel(reads(int32), writes(uint32), writes(uint32))
def _counting_sort(buckets: Any, rows: Any, starts: Any) -> None:
    last, far = len(buckets) - 1, len(starts) > 2**17
    for i in range(len(buckets)):
        if far:
            prefetch(starts, buckets[np.uint64(min(i + AHEAD, last))])
        starts[np.uint64(buckets[i] + 2)] += 1
    for bucket in range(2, len(starts)):
        starts[bucket] += starts[bucket - 1]
    for i in range(len(buckets)):
        if far:
            prefetch(starts, buckets[np.uint64(min(i + 2 * AHEAD, last))])
            prefetch(rows, starts[np.uint64(buckets[np.uint64(min(i + AHEAD, last))] + 1)])
        cursor = np.uint64(buckets[i] + 1)
        rows[starts[cursor]] = i
        starts[cursor] += 1
