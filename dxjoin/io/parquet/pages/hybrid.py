"""Parquet's mix of runs and bit-packing, which holds dictionary indices and null flags."""

from typing import Any

import numpy as np
from numba import int64, uint32

from dxjoin.io.parquet.pages.snappy import varint
from dxjoin.kernels.compiled import inlined, kernel, reads
from dxjoin.kernels.memory import buffer, count_ones, load8, load64, store8, store32, store64

_LEAST_RUN = 24
_MOST_GROUPS = 63


def encode(codes: np.ndarray, bits: int) -> np.ndarray:
    """The width, in one byte, and then the codes."""
    assert bits <= 28
    out = buffer(len(codes) * (bits + 2) // 8 + 64)
    return out[: _encode(codes, bits, out.ctypes.data)]


@inlined
def _put_varint(to: Any, number: Any) -> Any:
    while number > 127:
        store8(to, number | 128)
        to, number = to + 1, number >> 7
    store8(to, number)
    return to + 1


@inlined
def _pack(codes: Any, i: Any, last: Any, bits: Any, to: Any) -> None:
    """Eight codes from number i on, two at a time. Those past the last repeat it."""
    word, filled = np.int64(0), 0
    for j in range(0, 8, 2):
        first, second = codes[np.uint64(min(i + j, last))], codes[np.uint64(min(i + j + 1, last))]
        word |= (np.int64(first) | np.int64(second) << bits) << filled
        filled += 2 * bits
        store64(to, word)
        to, word, filled = to + (filled >> 3), word >> (filled & ~7), filled & 7


@kernel(reads(uint32), int64, int64)
def _encode(codes: Any, bits: int, out: int) -> int:
    store8(out, bits)
    to, i, header, groups, count = out + 1, 0, 0, _MOST_GROUPS, len(codes)
    while i < count:
        stop, code = i + 1, codes[np.uint64(i)]
        if i + _LEAST_RUN <= count:
            differing = code ^ codes[np.uint64(i + _LEAST_RUN - 1)]
            for j in range(3, _LEAST_RUN, 6):
                differing |= code ^ codes[np.uint64(i + j)]
            while not differing and stop < count and codes[np.uint64(stop)] == code:
                stop += 1
        if stop - i >= _LEAST_RUN:
            to = _put_varint(to, stop - i << 1)
            store32(to, np.int64(code))
            to, i, groups = to + (bits + 7 >> 3), stop, _MOST_GROUPS
            continue
        if groups == _MOST_GROUPS:
            header, to, groups = to, to + 1, 0
        groups += 1
        store8(header, 2 * groups + 1)
        if i + 8 <= count:
            _pack(codes, i, i + 7, bits, to)
        else:
            _pack(codes, i, count - 1, bits, to)
        to, i = to + bits, i + 8
    return to - out


@inlined
def all_ones(at: Any, end: Any, count: Any) -> Any:
    """Whether the one-bit values between these addresses are `count` ones."""
    while count > 0 and at < end:
        header, at = varint(at)
        size = header >> 1 if header & 1 else 1
        if not 2 <= header < 2**32 or size > end - at:
            return False
        for byte in range(size):
            wanted = (1 << max(min(count, 8), 0)) - 1 if header & 1 else 255
            if load8(at + byte) & wanted != (wanted if header & 1 else 1):
                return False
            count -= 8 if header & 1 else header >> 1
        at += size
    return count <= 0


@inlined
def flags(at: Any, end: Any, count: Any, out: Any) -> Any:
    """Store `count` one-bit values as bytes. It gives the ones, or -1 if the page is damaged."""
    ones, full = 0, out + count
    while out < full:
        header, at = varint(at)
        packed = header & 1
        count = min((header >> 1) * 8 if packed else header >> 1, full - out)
        if not 2 <= header < 2**32 or (count + 7 >> 3 if packed else 1) > end - at:
            return -1
        if not packed and load8(at) > 1:
            return -1
        for i in range(0, count, 8):
            byte = load8(at + (i >> 3)) if packed else -(load8(at) & 1)
            byte &= (1 << min(count - i, 8)) - 1
            ones += count_ones(byte)
            # The product has the low seven bits a byte apart.
            store64(out + i, (byte & 127) * 0x0002040810204081 & 0x01010101010101 | byte >> 7 << 56)
        at, out = at + (header >> 1 if packed else 1), out + count
    return ones


@inlined
def pick(
    at: Any,
    end: Any,
    rows: Any,
    numbers: Any,
    i: Any,
    stop: Any,
    base: Any,
    all_rows: Any,
    out: Any,
) -> Any:
    """Set out[i:stop] to `base` plus the codes of rows numbers[i:stop], of a page that has
    rows[0] to rows[1]. Only those are unpacked, but every run is checked. It gives the greatest
    code, or -1 if the page is damaged.
    """
    bits, begin, first = load8(at), i, rows[0]
    mask, at = (1 << bits) - 1, at + 1
    while first < rows[1]:
        header, at = varint(at)
        count = (header >> 1) * 8 if header & 1 else header >> 1
        size = (header >> 1) * bits if header & 1 else bits + 7 >> 3
        if bits > 32 or not 2 <= header < 2**32 or at > end:
            return -1
        if not header & 1 and load64(at) & (1 << 8 * size) - 1 > mask:
            return -1
        # Some writers leave out the padding of the last group.
        count = count if size <= end - at else (end - at) * 8 // bits * (header & 1)
        # A run is a single value that every row reads.
        step, after = bits * (header & 1), first + count
        every = min(stop - i, count)
        if all_rows and bits <= 28 and i + every + 8 <= stop:
            # Whole groups of eight, two codes to a load. The next run overwrites the surplus.
            for group in range(every + 7 >> 3):
                for j in range(0, 8, 2):
                    word = load64(at + group * step + (j * step >> 3)) >> (j * step & 7)
                    out[np.uint64(i + 8 * group + j)] = base + (word & mask)
                    out[np.uint64(i + 8 * group + j + 1)] = base + (word >> step & mask)
            i += every
        while i < stop and numbers[np.uint64(i)] < after:
            bit = (numbers[np.uint64(i)] - first) * step
            out[np.uint64(i)] = base + (load64(at + (bit >> 3)) >> (bit & 7) & mask)
            i += 1
        at, first = min(at + size, end + 1), after
    greatest = np.uint32(0)
    for row in range(begin, stop):
        greatest = max(greatest, np.uint32(out[np.uint64(row)] - base))
    return np.int64(greatest)
