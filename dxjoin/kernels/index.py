"""The hash table: from a word to the rows that have it."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numba import int32, int64, uint32, uint64

from dxjoin.kernels.compiled import AHEAD, kernel, mix, prefetch, reads, writes
from dxjoin.kernels.partition import counting_sort

_DENSE_SLOTS_PER_ROW = 8
_LOW = np.uint64(0xFFFFFFFF)
_ONE = np.uint64(1)


class WordIndex:
    """A word's group is the number of the first row that has it, or -1 if none has.

    Words in a narrow range address an array directly. Others go in an open-addressing table whose
    slots hold half of the hash beside the row number, so a miss touches one cache line.
    """

    def __init__(self, words: np.ndarray) -> None:
        self.words = words
        self.groups = np.empty(len(words), np.int32)
        self._low, high = (int(words.min()), int(words.max())) if len(words) else (0, 0)
        self._dense = high - self._low < _DENSE_SLOTS_PER_ROW * len(words) + 1024
        if self._dense:
            # The last slot stays empty, and stands for every word outside the range.
            self._slots = np.full(high - self._low + 2, -1, np.int32)
            self.distinct = _fill_dense(words, self._low, self._slots, self.groups)
        else:
            self._slots = np.zeros(1 << (2 * len(words)).bit_length(), np.uint64)
            self.distinct = _fill_hashed(words, self._slots, self.groups)
        self.unique = self.distinct == len(words)

    def find(self, words: np.ndarray) -> np.ndarray:
        groups = np.empty(len(words), np.int32)
        if self._dense:
            _find_dense(words, self._low, self._slots, groups)
        else:
            _find_hashed(words, self.words, self._slots, groups)
        return groups

    @cached_property
    def _members(self) -> tuple[np.ndarray, np.ndarray]:
        return counting_sort(self.groups, len(self.words))

    def pairs(self, groups: np.ndarray, limit: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each position in `groups` with each row of its group, at most `limit` pairs at a time."""
        rows, starts = self._members
        remaining = _count_pairs(groups, starts)
        cursor = np.zeros(2, np.int64)
        batches = -(-remaining // limit)
        for batches_left in range(batches, 0, -1):
            size = -(-remaining // batches_left)
            positions, matches = np.empty(size, np.uint32), np.empty(size, np.uint32)
            _expand(groups, starts, rows, cursor, positions, matches)
            remaining -= size
            yield positions, matches


@kernel(reads(int64), int64, writes(int32), writes(int32))
def _fill_dense(words: Any, low: int, slots: Any, groups: Any) -> int:
    distinct = 0
    for i in range(len(words)):
        if i + AHEAD < len(words):
            prefetch(slots, words[i + AHEAD] - low)
        slot = np.uint64(words[i] - low)
        if slots[slot] < 0:
            slots[slot] = i
            distinct += 1
        groups[i] = slots[slot]
    return distinct


@kernel(reads(int64), int64, reads(int32), writes(int32))
def _find_dense(words: Any, low: int, slots: Any, groups: Any) -> None:
    outside = np.uint64(len(slots) - 1)
    for i in range(len(words)):
        slot = np.uint64(words[i]) - np.uint64(low)
        groups[i] = slots[slot if slot < outside else outside]


@kernel(reads(int64), writes(uint64), writes(int32))
def _fill_hashed(words: Any, slots: Any, groups: Any) -> int:
    last = np.uint64(len(slots) - 1)
    distinct = 0
    for i in range(len(words)):
        if i + AHEAD < len(words):
            prefetch(slots, (mix(words[i + AHEAD]) >> np.uint64(32)) & last)
        h = mix(words[i])
        slot, tag = (h >> np.uint64(32)) & last, h << np.uint64(32)
        while True:
            entry = slots[slot]
            if entry == 0:
                slots[slot] = tag | np.uint64(i + 1)
                groups[i] = i
                distinct += 1
                break
            row = (entry & _LOW) - _ONE
            if entry & ~_LOW == tag and words[row] == words[i]:
                groups[i] = row
                break
            slot = (slot + _ONE) & last
    return distinct


@kernel(reads(int64), reads(int64), reads(uint64), writes(int32))
def _find_hashed(words: Any, stored: Any, slots: Any, groups: Any) -> None:
    last = np.uint64(len(slots) - 1)
    # Trust the half hash first and check the whole word afterwards: two loops, each of which
    # knows its next cache misses in advance.
    for checking in range(2):
        for i in range(len(words)):
            if i + AHEAD < len(words):
                if checking:
                    prefetch(stored, np.int64(groups[i + AHEAD]))
                else:
                    prefetch(slots, (mix(words[i + AHEAD]) >> np.uint64(32)) & last)
            if checking and (groups[i] < 0 or stored[np.uint64(groups[i])] == words[i]):
                continue
            h = mix(words[i])
            slot, tag = (h >> np.uint64(32)) & last, h << np.uint64(32)
            entry = slots[slot]
            while entry != 0 and (
                entry & ~_LOW != tag or (checking and stored[(entry & _LOW) - _ONE] != words[i])
            ):
                slot = (slot + _ONE) & last
                entry = slots[slot]
            groups[i] = np.int64(entry & _LOW) - 1


@kernel(reads(int32), reads(uint32))
def _count_pairs(groups: Any, starts: Any) -> int:
    total: Any = 0
    for i in range(len(groups)):
        if groups[i] >= 0:
            total += np.int64(starts[groups[i] + 1]) - np.int64(starts[groups[i]])
    return total


@kernel(reads(int32), reads(uint32), reads(uint32), writes(int64), writes(uint32), writes(uint32))
def _expand(groups: Any, starts: Any, rows: Any, cursor: Any, positions: Any, matches: Any) -> None:
    """Fill the outputs, resuming at position cursor[0] after cursor[1] of its pairs."""
    i, done, filled = cursor[0], cursor[1], 0
    while filled < len(positions):
        group = groups[i]
        if group >= 0:
            start, stop = np.int64(starts[group]) + done, np.int64(starts[group + 1])
            count = min(stop - start, len(positions) - filled)
            for j in range(count):
                positions[np.uint64(filled + j)] = i
                matches[np.uint64(filled + j)] = rows[np.uint64(start + j)]
            filled += count
            if start + count < stop:
                done += count
                break
        i, done = i + 1, 0
    cursor[0], cursor[1] = i, done
