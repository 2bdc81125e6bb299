"""Between a Series and its raw buffers, without copying, and with little cost for each call."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numba import int64

from dxjoin.kernels.compiled import kernel, reads, writes
from dxjoin.kernels.memory import empty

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
    wide = empty(2 * len(digits), np.int64).reshape(-1, 2)
    _widen(digits.astype(np.int64, copy=False), wide.ravel())
    return series_of(type, wide, valid)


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
