"""Parquet's mix of runs and bit-packing, which holds dictionary indices."""

from typing import Any

import numpy as np
from numba import int64, uint32

from dxjoin.io.parquet.pages.nulls import set_bits
from dxjoin.io.parquet.pages.snappy import varint
from dxjoin.kernels.compiled import inlined, kernel, reads
from dxjoin.kernels.memory import buffer, load8, load64, store8, store32, store64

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
def _run(at: Any, end: Any, bits: Any) -> Any:
    """Where a run's codes are, how many it has (0 if it is damaged), and the bits between them.

    Those are 0 in a run of one code, which every row reads. Last comes the next run's address.
    """
    header, at = varint(at)
    packed = header & 1
    count = header >> 1 << 3 * packed
    size = (header >> 1) * bits if packed else bits + 7 >> 3
    wide = (load64(at) & (1 << 8 * (bits + 7 >> 3)) - 1) >> bits
    if (bits > 32) | (header >= 2**32) | (header < 2) | (at > end) | (wide & packed - 1 != 0):
        count = 0
    elif size > end - at:  # Some writers leave out the padding of the last group.
        count, size = (end - at) * 8 // bits * packed, end + 1 - at
    return at, count, bits & -packed, at + size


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
        at, count, step, following = _run(at, end, bits)
        if not count:
            return -1
        after = first + count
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
        at, first = following, after
    greatest = np.uint32(0)
    for row in range(begin, stop):
        greatest = max(greatest, np.uint32(out[np.uint64(row)] - base))
    return np.int64(greatest)


@inlined
def choose(at: Any, end: Any, first: Any, stop: Any, flags: Any, entries: Any, words: Any) -> Any:
    """A page's values are numbered from `first` to `stop`. Set the bits of those whose code has a
    flag, or say that the page is damaged.
    """
    bits = load8(at)
    mask, at = (1 << bits) - 1, at + 1
    while first < stop:
        at, count, step, following = _run(at, end, bits)
        count = min(count, stop - first)
        if not count:
            return False
        for i in range(0, count & ~7 if step else 0, 8):
            byte, group = 0, at + (i >> 3) * step
            for j in range(8):
                code = load64(group + (j * step >> 3)) >> (j * step & 7) & mask
                if code >= entries:
                    return False
                byte |= load8(flags + code) << j
            set_bits(words, first + i, byte)
        # A run of one code is looked up once for many values.
        stride = 1 if step else 56
        for i in range(count & ~7 if step else 0, count, stride):
            code = load64(at + (i * step >> 3)) >> (i * step & 7) & mask
            if code >= entries:
                return False
            set_bits(words, first + i, -load8(flags + code) & (1 << min(count - i, stride)) - 1)
        at, first = following, first + count
    return True
