"""Sorting as integers: each key becomes words in the same order, and only their bits that vary
are packed, with the row's number, into one 64-bit value that numpy sorts with SIMD.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numba import boolean, int64, uint32, uint64

from dxjoin.kernels.buffers import unscaled
from dxjoin.kernels.compiled import kernel, reads, writes
from dxjoin.kernels.gather import counting, flags_of, gather, not_null, take, true_positions
from dxjoin.kernels.index import WordIndex
from dxjoin.kernels.keys import KeyColumns, is_own_word
from dxjoin.kernels.memory import empty, filled
from dxjoin.kernels.rows import Rows

_LEAST, _GREATEST = -(2**63), 2**63 - 1
_TRIED_ROWS, _MOSTLY = 2048, 0.98
_INFINITY, _NAN = 0x7FF0 << 48, 0x7FF8 << 48


@dataclass(frozen=True)
class Digit:
    """One key of a sort. Its words, less `low`, need `bits` bits."""

    words: np.ndarray
    low: int
    bits: int

    @classmethod
    def of(cls, words: np.ndarray) -> "Digit":
        low, high = (int(words.min()), int(words.max())) if len(words) else (0, 0)
        return cls(words, low, (high - low).bit_length())


def ordered_words(
    series: pl.Series, descending: bool = False, nulls_last: bool = True
) -> np.ndarray:
    """Integers that compare as the values do. Those of two calls cannot be compared."""
    if series.null_count() == len(series):
        return filled(len(series), 0, np.int64)
    if not series.has_nulls():
        return ~_words(series) if descending else _words(series)
    present = not_null(series)
    words = ordered_words(series.drop_nulls(), descending)
    null = int(words.max()) + 1 if nulls_last else int(words.min()) - 1
    if not _LEAST <= null <= _GREATEST:
        words, null = _ranks(pl.Series(words)), len(words) if nulls_last else -1
    spread = filled(len(series), null, np.int64)
    spread[true_positions(present)] = words
    return spread


def group_digit(rows: Rows, names: tuple[str, ...]) -> Digit:
    """A digit that is equal just where these columns are, in no particular order."""
    keys = KeyColumns.grouping(names)
    words = keys.encode(rows)
    if words.exact and (digit := Digit.of(words.values)).bits <= rows.height.bit_length() + 3:
        return digit
    index = WordIndex(words.values)
    firsts, groups = index.numbered()
    if not words.exact and keys.equal(rows, keys, rows.take(take(firsts, groups))) is not None:
        return Digit.of(_sorted_ranks(rows.frame(names).to_struct()))  # Two keys had one hash.
    return Digit(groups.astype(np.int64), 0, (index.distinct - 1).bit_length())


def sort_order(digits: Sequence[Digit], height: int) -> np.ndarray:
    """The rows' numbers in sorted order. Rows that tie keep theirs.

    Where the digits do not fit one word, rows that tie so far are sorted again by the next bits.
    """
    order = counting(height)
    done, total = 0, sum(digit.bits for digit in digits)
    places: np.ndarray | None = None
    packed, used = filled(height, 0, np.uint64), 0
    while done < total and len(packed) > 1:
        rows = None if places is None else take(order, places)
        tail = (len(packed) - 1).bit_length()
        count = min(64 - used - tail, total - done)
        _append_bits(packed, digits, rows, done, count)
        _append_positions(packed, tail)
        packed.sort()
        moved = empty(len(packed), np.uint32)
        _positions(packed, tail, moved)
        if places is None or rows is None:
            order = moved
        else:
            order[places] = take(rows, moved)
        if (done := done + count) < total:
            tied = empty(len(packed), np.uint32)
            size, runs = _ties(packed, tail, tied)
            places = tied[:size] if places is None else take(places, tied[:size])
            packed, used = packed[:size], int(runs).bit_length()
    return order


def leading_bits(digits: Sequence[Digit], height: int) -> np.ndarray:
    """A word for each row, such that a lesser word means an earlier row."""
    packed = filled(height, 0, np.uint64)
    _append_bits(packed, digits, None, 0, 63)
    return packed.view(np.int64)


def changes(digits: Sequence[Digit], order: np.ndarray) -> np.ndarray:
    """Whether each row, in this order, differs from the one before. The first does."""
    flags = filled(len(order), 0, np.bool_)
    flags[:1] = True
    for digit in digits:
        if digit.bits:
            _mark_changes(digit.words, order, flags)
    return flags


def _append_bits(
    packed: np.ndarray, digits: Sequence[Digit], rows: np.ndarray | None, skip: int, count: int
) -> None:
    for digit in digits:
        if (bits := min(digit.bits - skip, count)) > 0:
            words = digit.words if rows is None else take(digit.words, rows)
            _append(words, digit.low, digit.bits - skip - bits, bits, packed)
            count -= bits
        skip = max(skip - digit.bits, 0)


def _words(series: pl.Series) -> np.ndarray:
    dtype = series.dtype
    if dtype.is_float():
        words = empty(len(series), np.int64)
        _float_words(series.cast(pl.Float64).to_numpy().view(np.int64), words)
        return words
    if dtype == pl.UInt64:
        return series.to_numpy().view(np.int64) ^ _LEAST
    if is_own_word(dtype) or dtype == pl.Boolean:
        return series.to_physical().cast(pl.Int64).to_numpy()
    if isinstance(dtype, pl.Struct) and dtype.fields:  # Polars would put null fields first.
        digits = [Digit.of(ordered_words(field)) for field in series.struct.unnest()]
        order, words = sort_order(digits, len(series)), empty(len(series), np.int64)
        words[order] = np.cumsum(changes(digits, order))
        return words
    narrow = unscaled(series.rechunk()) if dtype.is_decimal() else None
    return _ranks(series) if narrow is None else narrow


def _ranks(series: pl.Series) -> np.ndarray:
    """Where values repeat, only the distinct ones are sorted."""
    some = series.gather_every(len(series) // _TRIED_ROWS + 1)
    if some.hash().n_unique() > _MOSTLY * len(some):
        return _sorted_ranks(series)
    groups = group_digit(Rows.of(series.rechunk().to_frame("value")), ("value",))
    firsts, numbers = WordIndex(groups.words).numbered()
    return take(_sorted_ranks(gather(series, firsts)), numbers)


def _sorted_ranks(series: pl.Series) -> np.ndarray:
    order = series.arg_sort()
    ordered = series[order]
    ranks = np.zeros(len(series), np.int64)
    ranks[order.to_numpy()[1:]] = np.cumsum(flags_of(ordered[1:].ne_missing(ordered[:-1])))
    return ranks


@kernel(reads(int64), writes(int64))
def _float_words(bits: Any, words: Any) -> None:
    """Every NaN is one value, the greatest, and the two zeros are equal."""
    for i in range(len(bits)):
        size = bits[i] & _GREATEST
        words[i] = _NAN if size > _INFINITY else -size if bits[i] < 0 else size


@kernel(reads(int64), int64, uint64, uint64, writes(uint64))
def _append(words: Any, low: int, shift: Any, bits: Any, packed: Any) -> None:
    mask = (np.uint64(1) << bits) - np.uint64(1)
    for i in range(len(packed)):
        packed[i] = packed[i] << bits | np.uint64(words[i] - low) >> shift & mask


@kernel(writes(uint64), uint64)
def _append_positions(packed: Any, bits: Any) -> None:
    for i in range(len(packed)):
        packed[i] = packed[i] << bits | np.uint64(i)


@kernel(reads(uint64), uint64, writes(uint32))
def _positions(packed: Any, bits: Any, positions: Any) -> None:
    mask = (np.uint64(1) << bits) - np.uint64(1)
    for i in range(len(packed)):
        positions[i] = packed[i] & mask


@kernel(writes(uint64), uint64, writes(uint32))
def _ties(packed: Any, bits: Any, places: Any) -> Any:
    """Lists the places that tie with a neighbour, and leaves each one's run number in `packed`."""
    size, runs, with_last = 0, 0, False
    for i in range(len(packed)):
        with_next = i + 1 < len(packed) and packed[i] >> bits == packed[i + 1] >> bits
        if with_next or with_last:
            runs += not with_last
            places[size], packed[size] = i, runs
            size += 1
        with_last = with_next
    return size, runs


@kernel(reads(int64), reads(uint32), writes(boolean))
def _mark_changes(words: Any, order: Any, flags: Any) -> None:
    for i in range(1, len(order)):
        flags[i] |= words[order[i]] != words[order[i - 1]]
