"""An order of rows: sorting by it, taking its first rows, and cutting it into ranges."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numba import int32, int64

from dxjoin import thresholds
from dxjoin.kernels.compiled import kernel, reads, writes
from dxjoin.kernels.gather import true_positions
from dxjoin.kernels.memory import empty, filled
from dxjoin.kernels.sort_order import Digit, ordered_words, sort_order

_POSITION = "position"
_SLOTS = 2**12


@dataclass(frozen=True)
class Ordering:
    """Rows that tie keep the order that they came in."""

    names: tuple[str, ...]
    descending: tuple[bool, ...]
    nulls_last: tuple[bool, ...]

    def order(self, keys: pl.DataFrame) -> np.ndarray:
        """The rows' numbers, sorted."""
        if not self._as_words(keys):
            return self._by_polars(keys, keys.height)
        return sort_order(
            [Digit.of(self._words(keys, n)) for n in range(len(self.names))], keys.height
        )

    def sort(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame[self.order(frame)]

    def top(self, keys: pl.DataFrame, count: int) -> np.ndarray:
        """The numbers of the first `count` rows."""
        if (
            count >= keys.height
            or not self._as_words(keys)
            or keys[self.names[0]].dtype in (pl.String, pl.Binary)
        ):
            return self._by_polars(keys, count)
        words = self._words(keys, 0)
        near = true_positions(words <= np.partition(words, count)[count])
        first: np.ndarray = near[self._by_polars(keys[near], count)]
        return first

    def first(self, count: int) -> "Ordering":
        return Ordering(self.names[:count], self.descending[:count], self.nulls_last[:count])

    def buckets(self, keys: pl.DataFrame, bounds: pl.DataFrame) -> np.ndarray:
        """Bucket 2i + 1 has the rows equal to bound i, and the even buckets those in between.

        A repeated key therefore fills a bucket that needs no sorting, however large it is.
        `bounds` is sorted and distinct.
        """
        count = bounds.height
        if self._as_words(keys) and count:
            both = pl.concat([bounds.select(self.names), keys.select(self.names)], rechunk=True)
            starts, ends = filled(keys.height, 0, np.int32), filled(keys.height, count, np.int32)
            for number in range(len(self.names)):
                words = self._words(both, number)
                if not number:
                    _look_up(words[:count], words[count:], starts, ends)
                _narrow(words[:count], words[count:], starts, ends)
            return np.add(starts, ends, out=starts)
        # One copy of each bound sorts just before its equals, and one just after.
        position = self.order(pl.concat([bounds, keys, bounds])).astype(np.int64)
        is_bound = (position < count) | (position >= count + keys.height)
        buckets = empty(keys.height, np.int32)
        buckets[position[~is_bound] - count] = np.cumsum(is_bound)[~is_bound]
        return buckets

    def _as_words(self, keys: pl.DataFrame) -> bool:
        nested = any(keys[name].dtype.is_nested() for name in self.names)
        return keys.height > thresholds.KERNEL_ROWS and not nested

    def _words(self, keys: pl.DataFrame, number: int) -> np.ndarray:
        return ordered_words(
            keys[self.names[number]], self.descending[number], self.nulls_last[number]
        )

    def _by_polars(self, keys: pl.DataFrame, count: int) -> np.ndarray:
        ordered = (
            keys.lazy()
            .with_row_index(_POSITION)
            .sort(
                (*self.names, _POSITION),
                descending=(*self.descending, False),
                nulls_last=(*self.nulls_last, False),
            )
        )
        first = ordered.head(count) if count < keys.height else ordered
        return first.select(_POSITION).collect(engine="in-memory").to_series().to_numpy()


@kernel(reads(int64), reads(int64), writes(int32), writes(int32))
def _look_up(bounds: Any, words: Any, starts: Any, ends: Any) -> None:
    """A table by the leading bits leaves most rows no bound to be compared with."""
    low, high = bounds[0], bounds[len(bounds) - 1]
    shift = np.uint64(0)
    while np.uint64(high - low) >> shift >= _SLOTS:
        shift += np.uint64(1)
    before = np.zeros(_SLOTS + 1, np.int32)
    for bound in bounds:
        before[(np.uint64(bound - low) >> shift) + np.uint64(1)] += 1
    before = before.cumsum()
    for i in range(len(words)):
        slot = np.uint64(min(max(words[i], low), high) - low) >> shift
        starts[i], ends[i] = before[slot], before[slot + np.uint64(1)]


@kernel(reads(int64), reads(int64), writes(int32), writes(int32))
def _narrow(bounds: Any, words: Any, starts: Any, ends: Any) -> None:
    """Each row ties so far with the bounds from its start to its end. Keep those that still do."""
    for i in range(len(words)):
        word, at, end = words[i], np.int64(starts[i]), np.int64(ends[i])
        size = end - at
        if size > 0:
            while size > 1:
                half = size >> 1
                at += half * (bounds[np.uint64(at + half - 1)] < word)
                size = size - half
            at += np.int64(bounds[np.uint64(at)] < word)
            starts[i] = at
            while at < end and bounds[np.uint64(at)] == word:
                at += 1
            ends[i] = at
