"""Chooses how one column of a row group is stored: as values, or as a dictionary and indices."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl
from numba import boolean, int64, uint32

from dxjoin.kernels.compiled import kernel, reads, writes
from dxjoin.kernels.gather import counting, extent, gather, not_null, take, true_positions
from dxjoin.kernels.index import WordIndex
from dxjoin.kernels.memory import count_ones, empty
from dxjoin.kernels.rows import Encoded
from dxjoin.kernels.text import Text

_SAMPLE_ROWS = 2048
_GROUPS_PER_LOOK = 8
_WORTH_A_DICTIONARY = 0.6
"""Distinct values, as a share of the rows."""


@dataclass(frozen=True)
class Prepared:
    values: pl.Series
    """With no nulls. For numbers, as the integers or floats that Parquet stores."""
    codes: np.ndarray | None
    """If there are any, `values` is a dictionary."""
    valid: np.ndarray | None


class Preparer:
    """Prepares a file's columns. Those from one table share their row numbers."""

    def __init__(self) -> None:
        self._used: dict[int, tuple[np.ndarray, np.ndarray | None, np.ndarray]] = {}
        self._repeating: dict[int, bool] = {}
        self._groups = 0

    def group(self, columns: Sequence[tuple[Encoded, pl.DataType]]) -> list[Prepared]:
        if self._groups % _GROUPS_PER_LOOK == 0:
            self._repeating.clear()
        self._groups += 1
        prepared = [self._prepare(position, *column) for position, column in enumerate(columns)]
        self._used.clear()
        return prepared

    def _prepare(self, position: int, encoded: Encoded, dtype: pl.DataType) -> Prepared:
        values, numbers = encoded
        valid = None
        if values.has_nulls():
            valid = not_null(values)
            valid = valid if numbers is None else take(valid, numbers)
            present = true_positions(valid)
            numbers = present if numbers is None else take(numbers, present)
        codes = None
        if numbers is not None:
            used, codes = self._distinct(numbers, dtype)
            values = gather(values, used)
        if values.dtype != dtype or values.n_chunks() > 1:
            values = values.to_physical().cast(dtype).rechunk()
        if dtype == pl.Boolean or not len(values):
            return Prepared(gather(values, codes), None, valid)
        if position not in self._repeating:
            self._repeating[position] = _repeats(values)
        # A dictionary of text must not repeat itself: pyarrow would misread it as categories.
        if (codes is not None and dtype == pl.String) or self._repeating[position]:
            firsts, merged = _deduplicated(values)
            if codes is not None or len(firsts) <= _WORTH_A_DICTIONARY * len(values):
                values, codes = (
                    gather(values, firsts),
                    merged if codes is None else take(merged, codes),
                )
        return Prepared(values, codes, valid)

    def _distinct(
        self, numbers: np.ndarray, dtype: pl.DataType
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The rows to gather, and each row's position among them if that is not its own."""
        if id(numbers) not in self._used:
            self._used[id(numbers)] = (*_distinct_rows(numbers), numbers)
        used, codes, _ = self._used[id(numbers)]
        # An index takes about two bytes, which a narrow value must repeat often to repay.
        share = _WORTH_A_DICTIONARY if dtype not in (pl.Int32, pl.Float32) else 0.4
        return (used, codes) if len(used) <= share * len(numbers) else (numbers, None)


def _distinct_rows(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    least, greatest, step = extent(numbers)
    if step > 0:
        return numbers, None
    if greatest - least < 64 * len(numbers):
        return _ranked(numbers, least, greatest)
    if not _collide(numbers):
        return numbers, None
    firsts, codes = WordIndex(numbers.astype(np.int64)).numbered()
    return take(numbers, firsts), codes


def _ranked(numbers: np.ndarray, least: int, greatest: int) -> tuple[np.ndarray, np.ndarray | None]:
    """The numbers that occur, ascending, and each one's rank among those."""
    occurs = np.zeros((greatest - least | 63) + 1, np.bool_)
    _mark(numbers, least, occurs)
    used = true_positions(occurs)
    if len(used) > _WORTH_A_DICTIONARY * len(numbers):
        return numbers, None
    if len(used) == greatest + 1:
        return used, numbers
    ranks, words = empty(len(numbers), np.uint32), np.packbits(occurs, bitorder="little")
    _rank(numbers, least, words.view(np.int64), np.empty(len(words) // 8, np.uint32), ranks)
    return used + np.uint32(least), ranks


def _words(values: pl.Series) -> np.ndarray:
    if values.dtype == pl.String:
        return values.hash().to_numpy().view(np.int64)
    # By their bits, so that -0.0 and each NaN are written as they came.
    array = values.to_numpy()
    return array.view(f"i{array.itemsize}").astype(np.int64, copy=False)


def _collide(words: np.ndarray) -> bool:
    """Whether a sample has more equal pairs than it would if most words occurred once."""
    if len(words) <= 2 * _SAMPLE_ROWS:
        return True
    sample = take(words, _spread(len(words)))
    repeats = len(sample) - WordIndex(sample.astype(np.int64)).distinct
    return repeats * len(words) > len(sample) ** 2 / 2


def _repeats(values: pl.Series) -> bool:
    if len(values) <= 2 * _SAMPLE_ROWS:
        return True
    repeats = _SAMPLE_ROWS - WordIndex(_words(gather(values, _spread(len(values))))).distinct
    return repeats * len(values) > 1.5 * _SAMPLE_ROWS**2


@lru_cache(maxsize=16)
def _spread(count: int) -> np.ndarray:
    """One row at random from each of as many equal stretches."""
    stretch = count // _SAMPLE_ROWS
    within = np.random.default_rng(0).integers(stretch, size=_SAMPLE_ROWS)
    return (np.arange(_SAMPLE_ROWS) * stretch + within).astype(np.uint32)


def _deduplicated(values: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each distinct value, and each row's position among those."""
    index = WordIndex(_words(values))
    groups = index.groups.view(np.uint32)
    if values.dtype == pl.String and not index.unique:
        same = Text(values).equal(Text(values, groups))
        if not same.all():
            index = WordIndex(np.where(same, groups, counting(len(groups))).astype(np.int64))
    return index.numbered()


@kernel(reads(uint32), int64, writes(boolean))
def _mark(numbers: Any, least: int, occurs: Any) -> None:
    for i in range(len(numbers)):
        occurs[np.uint64(numbers[i] - least)] = True


@kernel(reads(uint32), int64, reads(int64), writes(uint32), writes(uint32))
def _rank(numbers: Any, least: int, words: Any, before: Any, ranks: Any) -> None:
    """A rank is the count of earlier bits, which fit in the cache better than ranks would."""
    count = 0
    for word in range(len(words)):
        before[word], count = count, count + count_ones(words[word])
    for i in range(len(numbers)):
        bit = numbers[i] - least
        at = np.uint64(bit >> 6)
        ranks[i] = before[at] + count_ones(words[at] & (1 << (bit & 63)) - 1)
