"""Text columns by row number. A long string lies apart from its view, so reading rows at random
misses the cache twice; these kernels ask for both well ahead.
"""

from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numba import boolean, int64, uint32

from dxjoin.kernels.buffers import VIEW_BYTES, arrow_of, bits_of, slots_of
from dxjoin.kernels.compiled import AHEAD, inlined, kernel, reads, writes
from dxjoin.kernels.gather import take, true_positions
from dxjoin.kernels.memory import (
    buffer,
    empty,
    load8,
    load32,
    load64,
    move,
    store32,
    touch,
    trailing_zeros,
)

_INLINE_BYTES = 12


class Text:
    """Some rows of a text column, as Arrow's 16-byte views. A null's is that of empty text."""

    def __init__(self, series: pl.Series, numbers: np.ndarray | None = None) -> None:
        self._array = array = arrow_of(series)
        data, own = array.buffers()[2:], slots_of(array)
        self._buffers = np.array([0 if part is None else part.address for part in data], np.int64)
        own, self._null = own if numbers is None else take(own, numbers), None
        if array.null_count:
            valid = bits_of(array, 0)
            self._null = ~(valid if numbers is None else take(valid, numbers))
            own = own.copy() if numbers is None else own
            own[true_positions(self._null)] = bytes(VIEW_BYTES)
        self._views = own.view(np.uint32)
        self.lengths = self._views[::4]

    @property
    def size(self) -> int:
        return int(self.lengths.sum(dtype=np.int64))

    @property
    def heads(self) -> np.ndarray:
        """Each string's first four bytes, as numbers that sort as the strings do."""
        return self._views[1::4].view(">u4").astype(np.uint32)

    def packed(self, with_lengths: bool) -> tuple[np.ndarray, np.ndarray]:
        """The strings end to end, each perhaps after its 32-bit length, and their offsets."""
        offsets = empty(len(self.lengths) + 1, np.int64)
        size = self.size + 4 * with_lengths * len(self.lengths)
        data = buffer(size)
        _pack(self._views, self._buffers, 4 * with_lengths, data.ctypes.data, offsets)
        return data[:size], offsets

    def equal(self, other: "Text") -> np.ndarray:
        """For each row. A null equals a null."""
        same = empty(len(self.lengths), np.bool_)
        _equal(self._views, self._buffers, other._views, other._buffers, same)
        if self._null is None and other._null is None:
            return same
        mine, theirs = (False if text._null is None else text._null for text in (self, other))
        return same & (mine == theirs)

    def extremes(self) -> tuple[int, int]:
        """The rows of a least and a greatest string."""
        least, greatest = _extremes(self._views, self._buffers)
        return least, greatest


def is_plain_text(series: pl.Series) -> bool:
    return series.dtype == pl.String and len(series) > 0 and not series.has_nulls()


def to_plain_arrow(series: pl.Series) -> pa.Array:
    """The column as Arrow without views, so that any slice of it holds only its own text."""
    if not is_plain_text(series):
        return series.to_arrow(compat_level=pl.CompatLevel.oldest())
    data, offsets = Text(series).packed(with_lengths=False)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(series), buffers)


@inlined
def _address(view: Any, buffers: Any) -> Any:
    if load32(view) <= _INLINE_BYTES:
        return view + 4
    return buffers[np.uint64(load32(view + 8))] + load32(view + 12)


@kernel(reads(uint32), reads(int64), int64, int64, writes(int64))
def _pack(views: Any, buffers: Any, gap: int, out: int, offsets: Any) -> None:
    first, count, to = np.int64(views.ctypes.data), len(offsets) - 1, out
    for i in range(count):
        ahead = _address(first + 16 * min(i + AHEAD, count - 1), buffers)
        touch(ahead)
        touch(ahead + 32)
        view = first + 16 * i
        offsets[i], length = to - out, load32(view)
        store32(to, length)
        if length <= _INLINE_BYTES:
            move(to + gap, view + 4, _INLINE_BYTES)
        else:
            move(to + gap, _address(view, buffers), length)
        to += gap + length
    offsets[count] = to - out


@kernel(reads(uint32), reads(int64), reads(uint32), reads(int64), writes(boolean))
def _equal(views: Any, buffers: Any, others: Any, other_buffers: Any, same: Any) -> None:
    first, other_first = np.int64(views.ctypes.data), np.int64(others.ctypes.data)
    for i in range(len(same)):
        ahead = 16 * min(i + AHEAD, len(same) - 1)
        for at in (_address(first + ahead, buffers), _address(other_first + ahead, other_buffers)):
            touch(at)
            touch(at + 32)
        view, other = first + 16 * i, other_first + 16 * i
        # A view starts with the length and the first four bytes. A short one is padded with zeros.
        differing, length = load64(view) ^ load64(other), load32(view)
        if length <= _INLINE_BYTES:
            differing |= load64(view + 8) ^ load64(other + 8)
        elif not differing:
            a, b = _address(view, buffers), _address(other, other_buffers)
            for at in range(4, length - 8, 8):
                differing |= load64(a + at) ^ load64(b + at)
            differing |= load64(a + length - 8) ^ load64(b + length - 8)
        same[i] = differing == 0


@inlined
def _before(view: Any, other: Any, buffers: Any) -> Any:
    """Whether one string sorts before another. It reads no byte past the shorter one."""
    a, b = _address(view, buffers), _address(other, buffers)
    shorter, at = min(load32(view), load32(other)), 0
    while at + 8 <= shorter:
        differing = load64(a + at) ^ load64(b + at)
        if differing:
            at += trailing_zeros(differing) >> 3
            break
        at += 8
    while at < shorter and load8(a + at) == load8(b + at):
        at += 1
    return load8(a + at) < load8(b + at) if at < shorter else load32(view) < load32(other)


@kernel(reads(uint32), reads(int64))
def _extremes(views: Any, buffers: Any) -> Any:
    first, count = np.int64(views.ctypes.data), len(views) // 4
    least = greatest = first
    for i in range(count):
        touch(_address(first + 16 * min(i + AHEAD, count - 1), buffers))
        view = first + 16 * i
        if _before(view, least, buffers):
            least = view
        elif _before(greatest, view, buffers):
            greatest = view
    return least - first >> 4, greatest - first >> 4
