"""Folding a column into a value for each group: its count, sum, extreme, first value or list.

Nulls are skipped, and a group that has nothing else gets null, or a count of zero.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numba import float64, int64, uint32

from dxjoin import types
from dxjoin.expr.functions.nested import lists_of
from dxjoin.kernels.buffers import arrow_of, series_of, slots_of, unscaled
from dxjoin.kernels.compiled import inlined, kernel, reads, writes
from dxjoin.kernels.gather import gather, take, true_positions
from dxjoin.kernels.groups import Groups
from dxjoin.kernels.memory import empty, filled, load64
from dxjoin.kernels.operand import (
    IN_PLACE,
    NO_NUMBERS,
    Operand,
    address_of,
    integer_at,
)
from dxjoin.kernels.partition import counting_sort

_MOST_UNSCALED = 10**types.MAX_DIGITS
_MAGNITUDE, _INFINITY = 2**63 - 1, 0x7FF << 52
_NO_ROW = 2**32 - 1


class ColumnFolder:
    """One column and its rows' groups."""

    def __init__(self, groups: Groups, operand: Operand) -> None:
        self.groups, self.operand = groups, operand

    @cached_property
    def counts(self) -> np.ndarray:
        valid = self.operand.valid
        return self.groups.sizes if valid is None else self.groups.counts(valid)

    @property
    def _filled(self) -> np.ndarray | None:
        """Whether each group has a value. None if all have."""
        if self.operand.valid is None and self.groups.height:
            return None
        return None if (flags := self.counts > 0).all() else flags

    def sum(self, type: pa.DataType) -> pl.Series:
        """In the storage of `type`. Raises OverflowError if that cannot hold one of the sums."""
        groups, operand = self.groups, self.operand
        if not groups.height or operand.series.dtype == pl.Null:
            return pl.repeat(None, groups.count, dtype=types.storage(type), eager=True)
        if types.is_float(type):
            return series_of(pa.float64(), self._float_sums(), self._filled)
        totals = filled(2 * groups.count, 0, np.int64)
        numbers = groups.numbers if groups.count > 1 else NO_NUMBERS
        greatest = _add_integers(*operand.in_place, groups.height, numbers, totals)
        low, high = totals[::2], totals[1::2]
        if not types.is_decimal(type):
            if greatest or (high != low >> 63).any():
                raise OverflowError
            return series_of(pa.int64(), low.copy(), self._filled).cast(types.storage(type))
        if (greatest + 1) * groups.height << 64 >= _MOST_UNSCALED:
            self._check_wide(low, high)
        return series_of(types.plain(type), totals.reshape(-1, 2), self._filled)

    def _float_sums(self) -> np.ndarray:
        values = self.operand.whole().cast(pl.Float64)
        if self.groups.count == 1:
            return np.array([values.sum()], np.float64)  # In pairs, which rounds less.
        return sums_by(self.groups.numbers, _zeroed(values).to_numpy(), self.groups.count)

    def _check_wide(self, low: np.ndarray, high: np.ndarray) -> None:
        """The sums are right modulo 2^128, and rough ones tell whether they went round."""
        digits = self.operand.whole().to_physical().cast(pl.Float64).fill_null(0.0).to_numpy()
        rough = np.abs(sums_by(self.groups.numbers, digits, self.groups.count))
        for group in np.flatnonzero(rough > 0.9 * _MOST_UNSCALED):
            exact = (int(high[group]) << 64) + int(low[group]) % 2**64
            if rough[group] > 1.5 * _MOST_UNSCALED or abs(exact) >= _MOST_UNSCALED:
                raise OverflowError

    def folded_by(self, operation: np.ufunc, start: int, type: pa.DataType) -> pl.Series:
        """For the rarer aggregates, which one of NumPy's operations computes and merges."""
        numbers, places = self._present()
        values = gather(self.operand.series, places).cast(types.storage(type)).to_numpy()
        totals = np.full(self.groups.count, start).astype(values.dtype)
        with np.errstate(all="ignore"):
            operation.at(totals, numbers, values)
        return series_of(types.plain(type), totals, self._filled)

    def first(self) -> pl.Series:
        if self.operand.valid is None and self.groups.height:
            codes, firsts = self.operand.codes, self.groups.firsts
            return gather(self.operand.series, firsts if codes is None else take(codes, firsts))
        return self._best([], False)

    def extreme(self, type: pa.DataType, greatest: bool) -> pl.Series:
        """NaN is the greatest float. Structs compare a field at a time, null being the greatest."""
        series = self.operand.series
        if self.groups.singletons or series.dtype == pl.Null:
            return self.first()
        exact = series.dtype.is_integer() or series.dtype.is_decimal()
        if exact and self.groups.count == 1 and not types.is_ordered(type):
            values = self.operand.whole()  # Polars compares many of them at a time.
            return pl.Series([values.max() if greatest else values.min()], dtype=series.dtype)
        is_text = series.dtype == pl.String and not types.is_ordered(type)
        if is_text and 16 * len(series) > self.groups.height > 0:
            return self._extreme_text(greatest)
        return self._best(list(_sort_keys(series, type)), greatest)

    def _extreme_text(self, greatest: bool) -> pl.Series:
        """To rank every string would take a sort."""
        frame = pl.DataFrame({"group": self.groups.numbers, "text": self.operand.whole()})
        best = pl.max("text") if greatest else pl.min("text")
        found = frame.group_by("group").agg(best) if self.groups.count > 1 else frame.select(best)
        return (found.sort("group") if self.groups.count > 1 else found)["text"]

    def _best(self, keys: list[pl.Series], greatest: bool) -> pl.Series:
        """The value that wins on each key in turn, among those that tied on the ones before."""
        numbers, places = self._present()
        words, rows = empty(self.groups.count, np.int64), empty(self.groups.count, np.uint32)
        for turn, key in enumerate(keys or [None]):
            own = filled(len(numbers), 0, np.int64) if key is None else _words_at(key, places)
            rows.fill(_NO_ROW)
            _least(numbers, own, -greatest, words, rows)
            if turn + 1 >= len(keys):
                break
            tied = true_positions(own == take(words, numbers))
            numbers, places = take(numbers, tied), tied if places is None else take(places, tied)
        series, missing = self.operand.series, rows == _NO_ROW
        if missing.all():
            return series.clear(len(rows))
        rows[missing] = 0
        rows = rows if places is None else take(places, rows)
        if missing.any():
            return series.gather(series_of(pa.uint32(), rows, ~missing))
        return gather(series, rows)

    def listed(self) -> pl.Series:
        """Each group's values, in the order of the rows."""
        numbers, places = self._present()
        order, starts = counting_sort(numbers.view(np.int32), self.groups.count)
        values = gather(self.operand.series, order if places is None else take(places, order))
        return lists_of(values, pl.Series(starts[:-1]), pl.Series(np.diff(starts) == 0))

    def concatenated(self) -> pl.Series:
        """Each group's lists, end to end. None of them is empty."""
        lists = self.operand.whole()
        numbers = np.repeat(self.groups.numbers, lists.list.len().fill_null(0).to_numpy())
        items = Operand(lists.drop_nulls().explode().head(len(numbers)))
        return ColumnFolder(
            Groups(len(numbers), self.groups.count, NO_NUMBERS, numbers), items
        ).listed()

    def _present(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The groups of the rows that are not null, and their places in the series."""
        numbers, codes = self.groups.numbers, self.operand.codes
        if self.operand.valid is None:
            return numbers, codes
        rows = true_positions(self.operand.valid)
        return take(numbers, rows), rows if codes is None else take(codes, rows)


def _sort_keys(series: pl.Series, type: pa.DataType) -> Iterator[pl.Series]:
    """Flat columns that sort as the values do."""
    if types.is_ordered(type) or types.is_list(type):
        yield series.to_frame().select(types.sortable(pl.first(), type)).to_series()
    elif types.is_struct(type):
        for field, own in zip(series.struct.unnest(), types.decoded(type), strict=True):
            if field.has_nulls():
                yield field.is_null()
            yield from _sort_keys(field, own.type)
    elif series.dtype != pl.Null:
        yield series


def _words_at(key: pl.Series, places: np.ndarray | None) -> np.ndarray:
    if places is None or len(key) > len(places):
        return _words(gather(key, places))
    return take(_words(key), places)


def _words(series: pl.Series) -> np.ndarray:
    """Integers that sort as the values do. All nulls get the same one."""
    dtype = series.dtype
    if not len(series):
        return empty(0, np.int64)
    if dtype.is_float():
        words = empty(len(series), np.int64)
        _float_words(slots_of(arrow_of(_zeroed(series.cast(pl.Float64)))).view(np.int64), words)
        return words
    if dtype.is_decimal():
        if (digits := unscaled(_zeroed(series))) is not None:
            return digits
    elif dtype == pl.UInt64:
        return series.fill_null(0).to_numpy().view(np.int64) ^ -(2**63)
    elif dtype.is_integer() or dtype.is_temporal() or dtype == pl.Boolean:
        return _zeroed(series.cast(pl.Int64)).to_numpy()
    return series.rank("dense").cast(pl.Int64).fill_null(0).to_numpy()


def _zeroed(series: pl.Series) -> pl.Series:
    return series.fill_null(0) if series.has_nulls() else series


def sums_by(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """The sum of the floats in each of `count` groups."""
    out = filled(count, 0, np.float64)
    _add_floats(groups, values, out)
    return out


@kernel(reads(uint32), reads(float64), writes(float64))
def _add_floats(groups: Any, values: Any, out: Any) -> None:
    for i in range(len(groups)):
        out[groups[i]] += values[i]


@kernel(reads(int64), writes(int64))
def _float_words(bits: Any, words: Any) -> None:
    """Both zeros get one word, and every NaN the greatest."""
    for i in range(len(bits)):
        size = bits[i] & _MAGNITUDE
        words[i] = _MAGNITUDE if size > _INFINITY else -size if bits[i] < 0 else size


@inlined
def _plus(low: Any, high: Any, other_low: Any, other_high: Any) -> Any:
    total = low + other_low
    return total, high + other_high + np.int64(np.uint64(total) < np.uint64(other_low))


@inlined
def _wide_at(start: Any, width: Any, codes: Any, valid: Any, row: Any) -> Any:
    address = address_of(start, width, codes, row)
    low = integer_at(address, width)
    high = load64(address + 8) if width == 16 else low >> 63
    kept = -np.int64(valid[row]) if len(valid) else np.int64(-1)
    return low & kept, high & kept


@kernel(*IN_PLACE, int64, reads(uint32), writes(int64))
def _add_integers(
    start: int, width: int, codes: Any, valid: Any, height: int, groups: Any, totals: Any
) -> int:
    """Sums in 128 bits, as low and high halves. It gives a bound on the values' high halves."""
    greatest = 0
    if not len(groups):
        total_low = total_high = 0
        for i in range(height):
            low, high = _wide_at(start, width, codes, valid, i)
            total_low, total_high = _plus(total_low, total_high, low, high)
            greatest |= high ^ high >> 63
        totals[0], totals[1] = total_low, total_high
    for i in range(len(groups)):
        low, high = _wide_at(start, width, codes, valid, i)
        at = np.uint64(2) * groups[i]
        after = at + np.uint64(1)
        totals[at], totals[after] = _plus(totals[at], totals[after], low, high)
        greatest |= high ^ high >> 63
    return greatest


@kernel(reads(uint32), reads(int64), int64, writes(int64), writes(uint32))
def _least(groups: Any, words: Any, flip: int, best: Any, rows: Any) -> None:
    """Each group's least word and the first row that has it; with `flip` at -1, the greatest."""
    for i in range(len(groups)):
        group = groups[i]
        if rows[group] == _NO_ROW or words[i] ^ flip < best[group] ^ flip:
            best[group], rows[group] = words[i], i
