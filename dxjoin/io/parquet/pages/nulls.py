"""A column's nulls, as a bit for each row. Its values are numbered without them."""

from functools import cached_property
from typing import Any

import numpy as np
from numba import boolean, int64, uint32

from dxjoin.io.parquet.pages.snappy import varint
from dxjoin.kernels.compiled import inlined, kernel, reads, writes
from dxjoin.kernels.gather import POSITIONS, consecutive, store_positions
from dxjoin.kernels.memory import count_ones, empty, filled, load8, load32, load64, store64


class Nulls:
    def __init__(self, height: int) -> None:
        """There are none, until `mark` is given the address."""
        self._words = no_bits(height)
        self.address = self._words.ctypes.data

    @cached_property
    def _before(self) -> np.ndarray:
        """The nulls before each word."""
        before = empty(len(self._words), np.uint32)
        _count(self._words, before)
        return before

    def values_of(self, rows: np.ndarray, run: bool) -> tuple[np.ndarray, np.ndarray]:
        """The values of those rows that have one, and whether each row has. A `run` has no gaps."""
        if not run:
            values, valid = empty(len(rows), np.uint32), empty(len(rows), np.bool_)
            return values[: _values_of(self._words, self._before, rows, values, valid)], valid
        first, stop = int(rows[0]), int(rows[-1]) + 1
        packed = ~self._words.view(np.uint8)[first >> 3 : stop + 7 >> 3]
        valid = np.unpackbits(packed, bitorder="little").view(np.bool_)[first & 7 :][: len(rows)]
        return consecutive(self._rank(first), self._rank(stop)), valid

    def _rank(self, row: int) -> int:
        """The values before this row."""
        within = int(self._words[row >> 6]) & (1 << (row & 63)) - 1
        return row - int(self._before[row >> 6]) - within.bit_count()

    def rows_of(self, chosen: np.ndarray) -> np.ndarray:
        """The rows of the values whose bits are set."""
        rows = empty(int(np.bitwise_count(chosen.view(np.uint64)).sum()) + 8, np.uint32)
        _rows_of(self._words, chosen, POSITIONS.ctypes.data, rows.ctypes.data)
        return rows[:-8]


def no_bits(count: int) -> np.ndarray:
    return filled(count // 64 + 3, 0, np.int64)


def spread(codes: np.ndarray, valid: np.ndarray, null: int) -> np.ndarray:
    """The codes for the valid rows in turn, and `null` for the rest. One more code is looked at."""
    out = empty(len(valid), np.uint32)
    _spread(valid, codes.ctypes.data, null, out)
    return out


@inlined
def set_bits(words: Any, first: Any, bits: Any) -> None:
    """Up to 63 of them, from number `first` on. Whole words spare a load the wait for a store."""
    to, shift = words + 8 * (first >> 6), first & 63
    store64(to, load64(to) | bits << shift)
    store64(to + 8, load64(to + 8) | bits >> 1 >> 63 - shift)


@inlined
def mark(at: Any, end: Any, row: Any, full: Any, words: Any) -> Any:
    """Set the bits of the nulls from `row` to `full`. It gives their count, or -1 for damage."""
    nulls = 0
    while row < full:
        header, at = varint(at)
        packed = header & 1
        count = min((header >> 1) * 8 if packed else header >> 1, full - row)
        if not 2 <= header < 2**32 or (count + 7 >> 3 if packed else 1) > end - at:
            return -1
        if packed or load8(at) != 1:
            if not packed and load8(at):
                return -1
            for i in range(0, count, 56):
                missing = ~(load64(at + (i >> 3)) & -packed) & (1 << min(count - i, 56)) - 1
                set_bits(words, row + i, missing)
                nulls += count_ones(missing)
        at, row = at + (header >> 1 if packed else 1), row + count
    return nulls


@kernel(reads(int64), writes(uint32))
def _count(words: Any, before: Any) -> None:
    count = 0
    for i in range(len(words)):
        before[i], count = count, count + count_ones(words[i])


@kernel(reads(int64), reads(uint32), reads(uint32), writes(uint32), writes(boolean))
def _values_of(words: Any, before: Any, rows: Any, values: Any, valid: Any) -> int:
    count = 0
    for i in range(len(rows)):
        row = np.int64(rows[i])
        at, bit = np.uint64(row >> 6), 1 << (row & 63)
        values[np.uint64(count)] = row - before[at] - count_ones(words[at] & bit - 1)
        valid[i] = present = words[at] & bit == 0
        count += present
    return count


@kernel(reads(int64), reads(int64), int64, int64)
def _rows_of(nulls: Any, chosen: Any, positions: int, to: int) -> None:
    """For each 64 rows, take their values' bits, and open a gap in them for each null."""
    value = 0
    for word in range(len(nulls) - 2):
        at, shift, gaps = np.uint64(value >> 6), np.uint64(value & 63), nulls[word]
        low = np.int64(np.uint64(chosen[at]) >> shift)
        bits = low | chosen[at + np.uint64(1)] << 1 << 63 - (value & 63)
        value += 64 - count_ones(gaps)
        if bits:
            while gaps:
                below = (gaps & -gaps) - 1
                bits, gaps = bits & below | (bits & ~below) << 1, gaps & gaps - 1
            for byte in range(8):
                to = store_positions(to, bits >> 8 * byte & 255, 64 * word + 8 * byte, positions)


@kernel(reads(boolean), int64, int64, writes(uint32))
def _spread(valid: Any, codes: Any, null: int, out: Any) -> None:
    for i in range(len(out)):
        present = np.int64(valid[i])
        out[i] = null ^ (load32(codes) ^ null) & -present
        codes += 4 * present
