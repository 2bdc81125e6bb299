"""Parquet's mix of runs and bit-packing, which holds dictionary indices and null flags."""

from typing import Any

import numpy as np
from numba import int64, uint32

from dxjoin.io.pages.snappy import put_varint, varint
from dxjoin.kernels.compiled import inlined, kernel, reads
from dxjoin.kernels.memory import buffer, load8, load64, store8, store32, store64

_LEAST_RUN = 24
_MOST_GROUPS = 63


def encode(codes: np.ndarray, bits: int) -> np.ndarray:
    """The width, in one byte, and then the codes."""
    out = buffer(len(codes) * (bits + 2) // 8 + 64)
    return out[: _encode(codes, bits, out.ctypes.data)]


@kernel(reads(uint32), int64, int64)
def _encode(codes: Any, bits: int, out: int) -> int:
    store8(out, bits)
    to, i, header, count = out + 1, 0, 0, len(codes)
    while i < count:
        stop = i + 1
        if i + _LEAST_RUN <= count and codes[i] == codes[i + _LEAST_RUN - 1]:
            while stop < count and codes[stop] == codes[i]:
                stop += 1
        if stop - i >= _LEAST_RUN:
            to = put_varint(to, stop - i << 1)
            store32(to, np.int64(codes[i]))
            to, i, header = to + (bits + 7 >> 3), stop, 0
            continue
        if not header or load8(header) >> 1 == _MOST_GROUPS:
            header, to = to, to + 1
            store8(header, 1)
        store8(header, load8(header) + 2)
        word: Any = 0
        filled, at = 0, to
        for j in range(8):
            word |= np.int64(codes[np.uint64(min(i + j, count - 1))]) << filled
            filled += bits
            store64(at, word)
            at, word, filled = at + (filled >> 3), word >> (filled & ~7), filled & 7
        to, i = to + bits, i + 8
    return to - out


@inlined
def all_ones(at: Any, end: Any, count: Any) -> Any:
    """Whether the one-bit values between these addresses are `count` ones."""
    while count > 0 and at < end:
        header, at = varint(at)
        size = header >> 1 if header & 1 else 1
        if header < 0 or size > end - at:
            return False
        for byte in range(size):
            wanted = (1 << max(min(count, 8), 0)) - 1 if header & 1 else 1
            if load8(at + byte) & wanted != wanted:
                return False
            count -= 8 if header & 1 else header >> 1
        at += size
    return count <= 0


@inlined
def pick(
    at: Any,
    end: Any,
    first: Any,
    numbers: Any,
    i: Any,
    stop: Any,
    base: Any,
    all_rows: Any,
    out: Any,
) -> Any:
    """Set out[i:stop] to `base` plus the codes of rows numbers[i:stop], the page's first being
    `first`. Only those are unpacked. It gives the greatest code, or -1 if the page is damaged.
    """
    bits, greatest = load8(at), 0
    mask, at = (1 << bits) - 1, at + 1
    while i < stop:
        header, at = varint(at)
        count = (header >> 1) * 8 if header & 1 else header >> 1
        size = (header >> 1) * bits if header & 1 else bits + 7 >> 3
        if bits > 32 or not 0 <= header < 2**31 or at > end:
            return -1
        # Some writers leave out the padding of the last group.
        count = count if size <= end - at else (end - at) * 8 // bits * (header & 1)
        # A run is a single value that every row reads.
        step, after = bits * (header & 1), first + count
        every = min(stop - i, count)
        if all_rows:
            for row in range(every):
                code = load64(at + (row * step >> 3)) >> (row * step & 7) & mask
                greatest = max(greatest, code)
                out[np.uint64(i + row)] = base + code
            i += every
        while i < stop and numbers[np.uint64(i)] < after:
            bit = (numbers[np.uint64(i)] - first) * step
            code = load64(at + (bit >> 3)) >> (bit & 7) & mask
            greatest = max(greatest, code)
            out[np.uint64(i)] = base + code
            i += 1
        at, first = min(at + size, end + 1), after
    return greatest
