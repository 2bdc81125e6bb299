"""Row numbers: finding them from flags, and fetching values by them."""

from typing import Any

import numpy as np
import polars as pl
from numba import boolean, int64, uint32

from dxjoin import thresholds
from dxjoin.kernels.buffers import arrow_of, bits_of, series_of, slots_of
from dxjoin.kernels.compiled import AHEAD, inlined, kernel, reads
from dxjoin.kernels.memory import count_ones, empty, load32, load64, move, store32, store64, touch

_SLOTTED_TYPES = (pl.Int64, pl.String, pl.Float64, pl.Int32, pl.Float32, pl.UInt32, pl.UInt64)
_CACHED_BYTES = 2**19
_MOST_SHARED = 2**22
POSITIONS = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, axis=1, kind="stable").astype(
    np.uint32
)
"""For each byte, the positions of its ones, and then of the rest."""
_counting = np.arange(0, dtype=np.uint32)


def gather(series: pl.Series, numbers: np.ndarray | None) -> pl.Series:
    if numbers is None:
        return series
    dtype, nulls = series.dtype, series.has_nulls()
    slotted = dtype in _SLOTTED_TYPES or dtype.is_temporal() or dtype.is_decimal()
    # The null flags are unpacked whole, which a few rows would not repay.
    few = len(numbers) < max(thresholds.KERNEL_ROWS, len(series) // 32 * nulls)
    if few or not slotted or series.n_chunks() > 1:
        return series[pl.Series(numbers)]
    array = arrow_of(series)
    valid = take(bits_of(array, 0), numbers) if nulls else None
    return series_of(array.type, take(slots_of(array), numbers), valid, array.buffers()[2:])


def flags_of(series: pl.Series) -> np.ndarray:
    """A Boolean column with no nulls, unpacked twenty times as fast as by `to_numpy`."""
    return (
        series.to_numpy() if len(series) < thresholds.KERNEL_ROWS else bits_of(series.to_arrow(), 1)
    )


def not_null(series: pl.Series) -> np.ndarray:
    slotted = series.dtype in _SLOTTED_TYPES or series.dtype.is_temporal()
    if slotted and series.has_nulls() and series.n_chunks() == 1:
        return bits_of(arrow_of(series), 0)
    return flags_of(series.is_not_null())


def take(values: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """values[numbers], for contiguous values. The numbers are trusted."""
    if len(numbers) < thresholds.KERNEL_ROWS // 8 or values.itemsize not in (1, 4, 8, 16):
        return values.take(numbers)
    out = empty(len(numbers), values.dtype)
    far = values.nbytes > _CACHED_BYTES
    _take(values.ctypes.data, values.itemsize, numbers, out.ctypes.data, far)
    return out


def true_positions(flags: np.ndarray) -> np.ndarray:
    if len(flags) < thresholds.KERNEL_ROWS // 8:
        return flags.nonzero()[0].astype(np.uint32)
    out = empty(len(flags) + 8, np.uint32)
    return out[: _true_positions(flags, POSITIONS.ctypes.data, out.ctypes.data)]


def extent(numbers: np.ndarray) -> tuple[int, int, int]:
    """The least and greatest of some row numbers, and their least step, which is at most 1."""
    if 0 < len(numbers) < thresholds.KERNEL_ROWS // 8:
        steps = (numbers[1:] - numbers[:-1]).view(np.int32)
        return int(numbers.min()), int(numbers.max()), int(steps.min(initial=1))
    least, greatest, step = _extent(numbers)
    return least, greatest, step


def counting(count: int) -> np.ndarray:
    """0, 1, 2, ..., shared by all callers."""
    global _counting
    if len(numbers := _counting) < count:
        numbers = _counting = np.arange(count, dtype=np.uint32)
    return numbers[:count]


def consecutive(start: int, stop: int) -> np.ndarray:
    if stop > max(len(_counting), _MOST_SHARED):
        return np.arange(start, stop, dtype=np.uint32)
    return counting(stop)[start:]


@kernel(int64, int64, reads(uint32), int64, boolean)
def _take(values: int, width: int, numbers: Any, out: int, far: bool) -> None:
    last = len(numbers) - 1
    if width == 4 and not far:
        for i in range(len(numbers)):
            store32(out + 4 * i, load32(values + 4 * numbers[i]))
    elif width == 8 and not far:
        for i in range(len(numbers)):
            store64(out + 8 * i, load64(values + 8 * numbers[i]))
    elif width == 1:
        for i in range(len(numbers)):
            move(out + i, values + numbers[i], 1)
    else:
        for i in range(len(numbers)):
            touch(values + width * numbers[np.uint64(min(i + 2 * AHEAD, last))])
            if width == 4:
                store32(out + 4 * i, load32(values + 4 * numbers[i]))
            elif width == 8:
                store64(out + 8 * i, load64(values + 8 * numbers[i]))
            else:
                move(out + 16 * i, values + 16 * numbers[i], 16)


@inlined
def store_positions(to: Any, byte: Any, start: Any, positions: Any) -> Any:
    """Store where the byte's ones are, counting from `start`. It always writes eight numbers."""
    for pair in range(0, 32, 8):
        store64(to + pair, load64(positions + 32 * byte + pair) + (start | start << 32))
    return to + 4 * count_ones(byte)


@kernel(reads(boolean), int64, int64)
def _true_positions(flags: Any, positions: int, out: int) -> int:
    """Eight flags make a byte."""
    at, to, whole = np.int64(flags.ctypes.data), out, len(flags) & ~7
    for start in range(0, whole, 8):
        ones = load64(at + start) & 0x0101010101010101
        byte = np.int64(np.uint64(ones) * np.uint64(0x0102040810204080) >> np.uint64(56))
        to = store_positions(to, byte, start, positions)
    for i in range(whole, len(flags)):
        store32(to, i)
        to += 4 * flags[i]
    return to - out >> 2


@kernel(reads(uint32))
def _extent(numbers: Any) -> Any:
    least, greatest, step = np.uint32(2**32 - 1), np.uint32(0), np.int32(1)
    for i in range(len(numbers)):
        least, greatest = min(least, numbers[i]), max(greatest, numbers[i])
    for i in range(1, len(numbers)):
        step = min(step, np.int32(numbers[np.uint64(i)] - numbers[np.uint64(i - 1)]))
    return least, greatest, step
