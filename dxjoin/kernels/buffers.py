"""Between a Series and its raw buffers, without copying, and with little cost for each call."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numba import int64, uint8

from dxjoin.kernels.compiled import kernel, reads, writes
from dxjoin.kernels.memory import empty, load8, load64, swap_bytes

VIEW_BYTES = 16


def arrow_of(series: pl.Series) -> pa.Array:
    """The column in Polars' own layout, in which text is views."""
    return series.to_arrow(compat_level=pl.CompatLevel.newest())


def slots_of(array: pa.Array) -> np.ndarray:
    """Each row's fixed-width value, or its text view, as opaque bytes."""
    width = VIEW_BYTES if pa.types.is_string_view(array.type) else array.type.byte_width
    return np.frombuffer(array.buffers()[1], f"V{width}", len(array), width * array.offset)


def bits_of(array: pa.Array, buffer: int) -> np.ndarray:
    """A flag for each row: from buffer 0 whether it is not null, and from 1 a Boolean's value."""
    first, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8, offset=first)
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:].view(bool)


def series_of(
    type: pa.DataType, slots: np.ndarray, valid: np.ndarray | None = None, text: Sequence[Any] = ()
) -> pl.Series:
    """`text` has the buffers that views point into."""
    return from_arrow(array_of(type, slots, valid, text))


def array_of(
    type: pa.DataType, slots: np.ndarray, valid: np.ndarray | None = None, text: Sequence[Any] = ()
) -> pa.Array:
    nulls = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [nulls, pa.py_buffer(slots.view(np.uint8)), *text]
    return pa.Array.from_buffers(type, len(slots), buffers)


def from_arrow(array: pa.Array) -> pl.Series:
    series = pl.from_arrow(array)  # It takes a quarter of the time of pl.Series(array).
    assert isinstance(series, pl.Series)
    return series


def decimals(digits: np.ndarray, type: pa.DataType, valid: np.ndarray | None = None) -> pl.Series:
    return series_of(type, widened(digits), valid)


def widened(digits: np.ndarray) -> np.ndarray:
    """Integers as the slots of decimals."""
    wide = empty(2 * len(digits), np.int64).reshape(-1, 2)
    _widen(digits.astype(np.int64, copy=False), wide.ravel())
    return wide


def from_big_endian(digits: np.ndarray) -> np.ndarray:
    """Signed integers of up to 16 bytes, high byte first, as the slots of decimals."""
    wide = empty(2 * len(digits), np.int64).reshape(-1, 2)
    _reverse(digits.view(np.uint8), digits.itemsize, wide.ravel())
    return wide


def unscaled(series: pl.Series) -> np.ndarray | None:
    """A decimal column's digits in 64 bits, or None if a value needs more. It has no nulls."""
    wide, narrow = slots_of(arrow_of(series)).view(np.int64), empty(len(series), np.int64)
    return narrow if _narrow(wide, narrow) else None


@kernel(reads(int64), writes(int64))
def _widen(narrow: Any, wide: Any) -> None:
    for i in range(len(narrow)):
        wide[np.uint64(2 * i)], wide[np.uint64(2 * i + 1)] = narrow[i], narrow[i] >> 63


@kernel(reads(int64), writes(int64))
def _narrow(wide: Any, narrow: Any) -> bool:
    lost = 0
    for i in range(len(narrow)):
        narrow[i] = low = wide[np.uint64(2 * i)]
        lost |= wide[np.uint64(2 * i + 1)] ^ low >> 63
    return lost == 0


@kernel(reads(uint8), int64, writes(int64))
def _reverse(data: Any, width: int, wide: Any) -> None:
    at, last = np.int64(data.ctypes.data), np.int64(data.ctypes.data) + len(data) - 8
    for i in range(0, len(wide), 2):
        if width > 8:
            low = swap_bytes(load64(at + width - 8))
            high = swap_bytes(load64(at)) >> 8 * (16 - width)
        else:
            word = load64(at) if at <= last else 0
            for byte in range(0 if at <= last else width):  # A word would reach past the end.
                word |= load8(at + byte) << 8 * byte
            low = swap_bytes(word) >> 8 * (8 - width)
            high = low >> 63
        wide[np.uint64(i)], wide[np.uint64(i + 1)] = low, high
        at += width
