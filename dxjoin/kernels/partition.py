"""Hive's RS inside one task: which bucket each row goes to, and the rows in bucket order."""

from typing import Any

import numpy as np
from numba import int32, int64, uint32

from dxjoin.kernels.compiled import AHEAD, kernel, mix, prefetch, reads, scale, writes
from dxjoin.kernels.memory import empty


def hash_buckets(words: np.ndarray, count: int, salt: int = 1) -> np.ndarray:
    """Each word's bucket. Each salt gives a hash that is independent of the table's own."""
    buckets = empty(len(words), np.int32)
    _hash_buckets(words, count, salt, buckets)
    return buckets


def counting_sort(buckets: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers in bucket order, and the count + 1 offsets at which buckets start."""
    rows, starts = empty(len(buckets), np.uint32), np.zeros(count + 2, np.uint32)
    _counting_sort(buckets, rows, starts)
    return rows, starts[:-1]


@kernel(reads(int64), int64, int64, writes(int32))
def _hash_buckets(words: Any, count: int, salt: int, buckets: Any) -> None:
    for i in range(len(words)):
        buckets[i] = scale(mix(mix(words[i]) + np.uint64(salt)), count)


@kernel(reads(int32), writes(uint32), writes(uint32))
def _counting_sort(buckets: Any, rows: Any, starts: Any) -> None:
    last, far = len(buckets) - 1, len(starts) > 2**17
    for i in range(len(buckets)):
        if far:
            prefetch(starts, buckets[np.uint64(min(i + AHEAD, last))])
        starts[np.uint64(buckets[i] + 2)] += 1
    for bucket in range(2, len(starts)):
        starts[bucket] += starts[bucket - 1]
    for i in range(len(buckets)):
        if far:
            prefetch(starts, buckets[np.uint64(min(i + 2 * AHEAD, last))])
            prefetch(rows, starts[np.uint64(buckets[np.uint64(min(i + AHEAD, last))] + 1)])
        cursor = np.uint64(buckets[i] + 1)
        rows[starts[cursor]] = i
        starts[cursor] += 1
