"""Filters on encoded keys. Each may pass a key that was never added, but never drops one that was.

A filter is a small description plus an array of 64-bit words. Arrays that were filled from
different partitions merge by OR.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import boolean, int64, uint64

from dxjoin.kernels.compiled import kernel, mix, prefetch, reads, scale, writes
from dxjoin.kernels.memory import empty

_BLOCK = 64
_PATTERNS = 1024
_RANGE_CELLS = 10


@dataclass(frozen=True)
class Bitmap:
    """A bit for each integer of a range. It is exact, and cheaper to test than a Bloom filter."""

    low: int
    span: int
    name = "bitmap"

    @property
    def words(self) -> int:
        # One more bit stands for every key outside the range, in case the file's statistics lied.
        return self.span // 64 + 1

    def add(self, bits: np.ndarray, keys: np.ndarray) -> None:
        _bitmap_add(keys, self.low, self.span, bits)

    def test(self, bits: np.ndarray, keys: np.ndarray) -> np.ndarray:
        passed = empty(len(keys), np.bool_)
        _bitmap_test(keys, self.low, self.span, bits, passed)
        return passed


@dataclass(frozen=True)
class BlockedBloom:
    """A Bloom filter that keeps all of a key's bits in one word, so a test is one memory access."""

    capacity: int
    rate: float
    name = "Bloom filter"

    @property
    def words(self) -> int:
        return min(math.ceil(self.capacity / _shape(self.rate)[0]) + 1, 2**31)

    def add(self, bits: np.ndarray, keys: np.ndarray) -> None:
        self._run(bits, keys, True, np.empty(0, np.bool_))

    def test(self, bits: np.ndarray, keys: np.ndarray) -> np.ndarray:
        passed = empty(len(keys), np.bool_)
        self._run(bits, keys, False, passed)
        return passed

    def _run(self, bits: np.ndarray, keys: np.ndarray, add: bool, passed: np.ndarray) -> None:
        _bloom(keys, _shape(self.rate)[1], bits, add, passed, np.empty(_BLOCK, np.uint64))


@dataclass(frozen=True)
class PyBloom:
    """pybloom-live's filter, fed the encoded keys."""

    capacity: int
    rate: float
    name = "pybloom filter"

    @property
    def words(self) -> int:
        return self._over(None).num_bits // 64 + 1

    def add(self, bits: np.ndarray, keys: np.ndarray) -> None:
        bloom = self._over(bits)
        for key in keys.tolist():
            bloom.count = 0  # It raises past its capacity, which is only an estimate here.
            bloom.add(key, skip_check=True)

    def test(self, bits: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return np.fromiter(map(self._over(bits).__contains__, keys.tolist()), np.bool_, len(keys))

    def _over(self, bits: np.ndarray | None) -> Any:
        from bitarray import bitarray
        from pybloom_live import BloomFilter

        bloom = BloomFilter(self.capacity, self.rate)
        if bits is not None:
            bloom.bitarray = bitarray(buffer=bits.data, endian="little")
        return bloom


KeyFilter = Bitmap | BlockedBloom | PyBloom


def covering_ranges(keys: np.ndarray) -> np.ndarray:
    """At most about a thousand (low, high) rows that cover the keys: enough to skip row groups."""
    low, high = int(keys.min()), int(keys.max())
    if high - low >= 2**62:
        return np.array([[low, high]])
    shift = max((high - low).bit_length() - _RANGE_CELLS, 0)
    occupied = np.zeros(2**_RANGE_CELLS + 2, np.int8)
    occupied[1:][(keys - low) >> shift] = 1
    ranges = np.flatnonzero(np.diff(occupied)).reshape(-1, 2) << shift
    return np.minimum(ranges - [0, 1], high - low) + low


def merge_ranges(parts: list[np.ndarray]) -> np.ndarray:
    """Sorted, disjoint ranges that cover the same values."""
    ranges = np.concatenate([np.empty((0, 2), np.int64), *parts])
    if not len(ranges):
        return ranges
    ranges = ranges[np.argsort(ranges[:, 0])]
    reach = np.maximum.accumulate(ranges[:, 1])
    gap = ranges[1:, 0] > reach[:-1]
    return np.column_stack([ranges[np.r_[True, gap], 0], reach[np.r_[gap, True]]])


@functools.cache
def _shape(rate: float) -> tuple[float, np.ndarray]:
    """The most keys a word that meet the rate, and the bit patterns that keys choose from."""
    loads = np.geomspace(0.05, 64, 200)[:, None]
    keys = np.arange(200)
    log_factorial = np.cumsum(np.log(np.maximum(keys, 1)))
    poisson = np.exp(keys * np.log(loads) - loads - log_factorial)
    best = (float(loads[0, 0]), 10)
    for bits in range(1, 11):
        rates = poisson @ (1 - (1 - bits / 64) ** keys) ** bits + loads[:, 0] / (64 * _PATTERNS)
        if (rates <= rate).any():
            best = max(best, (float(loads[rates <= rate].max()), bits))
    # RandomState's stream is frozen, so that every worker draws the same patterns.
    places = np.random.RandomState(0).rand(_PATTERNS, 64).argsort(axis=1)[:, : best[1]]
    return best[0], (np.uint64(1) << places.astype(np.uint64)).sum(axis=1, dtype=np.uint64)


@kernel(reads(int64), int64, int64, writes(uint64))
def _bitmap_add(keys: Any, low: int, span: int, bits: Any) -> None:
    for i in range(len(keys)):
        bit = np.uint64(keys[i]) - np.uint64(low)
        bit = bit if bit < np.uint64(span) else np.uint64(span)
        bits[bit >> np.uint64(6)] |= np.uint64(1) << (bit & np.uint64(63))


@kernel(reads(int64), int64, int64, reads(uint64), writes(boolean))
def _bitmap_test(keys: Any, low: int, span: int, bits: Any, passed: Any) -> None:
    for i in range(len(keys)):
        bit = np.uint64(keys[i]) - np.uint64(low)
        bit = bit if bit < np.uint64(span) else np.uint64(span)
        passed[i] = (bits[bit >> np.uint64(6)] >> (bit & np.uint64(63))) & np.uint64(1)


@kernel(reads(int64), reads(uint64), writes(uint64), boolean, writes(boolean), writes(uint64))
def _bloom(keys: Any, patterns: Any, bits: Any, add: bool, passed: Any, room: Any) -> None:
    """Add or test the keys. A block is hashed first, while its words are on their way."""
    for start in range(0, len(keys), _BLOCK):
        count = min(_BLOCK, len(keys) - start)
        for i in range(count):
            room[i] = h = mix(keys[np.uint64(start + i)])
            prefetch(bits, scale(h, len(bits)))
        for i in range(count):
            h = room[i]
            pattern = patterns[(h >> np.uint64(16)) & np.uint64(_PATTERNS - 1)]
            turn = (h >> np.uint64(26)) & np.uint64(63)
            pattern = (pattern << turn) | (pattern >> ((np.uint64(64) - turn) & np.uint64(63)))
            if add:
                bits[scale(h, len(bits))] |= pattern
            else:
                passed[np.uint64(start + i)] = bits[scale(h, len(bits))] & pattern == pattern
