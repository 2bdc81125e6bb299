"""The hash table: from a word to the rows that have it."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numba import int32, int64, uint32

from dxjoin.kernels.compiled import AHEAD, inlined, kernel, mix, prefetch, reads, scale, writes
from dxjoin.kernels.memory import empty
from dxjoin.kernels.partition import counting_sort

_DENSE_SLOTS_PER_ROW = 8
_ONE, _TWO = np.uint64(1), np.uint64(2)
_SPARSE_UP_TO_ROWS = 2**15
"""A table that stays in the cache regardless is given room, so that few probes collide."""


class WordIndex:
    """A word's group is the number of the first row that has it, or -1 if none has.

    Words in a narrow range address an array directly. Others go in an open-addressing table whose
    slots hold the word and its row plus one, so a lookup touches one cache line.
    """

    def __init__(self, words: np.ndarray) -> None:
        self.words = words
        self.groups = empty(len(words), np.int32)
        self._low, high = (int(words.min()), int(words.max())) if len(words) else (0, 0)
        self._dense = high - self._low < _DENSE_SLOTS_PER_ROW * len(words) + 1024
        if self._dense:
            # The last slot stays empty, and stands for every word outside the range.
            self._slots = np.full(high - self._low + 2, -1, np.int32)
            self.distinct = _fill_dense(words, self._low, self._slots, self.groups)
        else:
            for expected in (_about_distinct(words), len(words)):
                self._slots = _table(expected)
                if (distinct := _fill_hashed(words, self._slots, self.groups)) >= 0:
                    break
            self.distinct = distinct
        self.unique = self.distinct == len(words)

    def find(self, words: np.ndarray) -> np.ndarray:
        groups = empty(len(words), np.int32)
        if self._dense:
            _find_dense(words, self._low, self._slots, groups)
        else:
            _find_hashed(words, self._slots, groups)
        return groups

    def numbered(self) -> tuple[np.ndarray, np.ndarray]:
        """Each group's first row, and each row's group counted from zero."""
        firsts, ranks = empty(self.distinct + 1, np.uint32), empty(len(self.words), np.uint32)
        _number(self.groups, firsts, ranks)
        return firsts[:-1], ranks

    @cached_property
    def _members(self) -> tuple[np.ndarray, np.ndarray]:
        return counting_sort(self.groups, len(self.words))

    def pairs(self, groups: np.ndarray, limit: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each position in `groups` with each row of its group, at most `limit` pairs at a time."""
        rows, starts = self._members
        spans = empty(2 * len(groups), np.uint32)
        remaining, position = _spans(groups, starts, spans), 0
        batches = -(-remaining // limit)
        for batches_left in range(batches, 0, -1):
            size = -(-remaining // batches_left)
            positions, matches = empty(size, np.uint32), empty(size, np.uint32)
            position = _expand(spans, rows, position, positions, matches)
            remaining -= size
            yield positions, matches


def _table(words: int) -> np.ndarray:
    return np.zeros(4 * (words + min(words, _SPARSE_UP_TO_ROWS)), np.int64)


def _about_distinct(words: np.ndarray) -> int:
    """A table for the distinct words, not for the rows, has fewer pages to clear and to miss."""
    if len(words) <= 4 * _SPARSE_UP_TO_ROWS:
        return len(words)
    some = empty(len(words) // 8, np.int64)
    if not 0 < (count := _one_in_64(words, some)) < len(some):
        return len(words)
    seen = _fill_hashed(some[:count], _table(count), empty(count, np.int32))
    return int(min(64 * seen + _SPARSE_UP_TO_ROWS // 2, len(words)))


@kernel(reads(int64), writes(int64))
def _one_in_64(words: Any, some: Any) -> int:
    """The rows of one word in 64, as many as there is room for."""
    count = 0
    for i in range(len(words)):
        some[np.uint64(min(count, len(some) - 1))] = words[i]
        count += np.uint64(words[i]) * np.uint64(0x2545F4914F6CDD1D) >> np.uint64(58) == _ONE
    return count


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
        if len(slots) > 2**17:
            prefetch(slots, words[np.uint64(min(i + 2 * AHEAD, len(words) - 1))] - low)
        slot = np.uint64(words[i]) - np.uint64(low)
        groups[i] = slots[slot if slot < outside else outside]


@inlined
def _home(word: Any, size: Any) -> Any:
    return scale(mix(word), size) * _TWO


@inlined
def _slot(slots: Any, word: Any, size: Any) -> Any:
    """Where the word is, or the free slot where it would go."""
    slot = _home(word, size)
    while (slots[slot + _ONE] != 0) & (slots[slot] != word):
        slot = slot + _TWO if slot + _TWO < np.uint64(len(slots)) else np.uint64(0)
    return slot


@kernel(reads(int64), writes(int64), writes(int32))
def _fill_hashed(words: Any, slots: Any, groups: Any) -> int:
    """It gives the number of distinct words, or -1 if they are too many for the table."""
    size, distinct = len(slots) // 2, 0
    for i in range(len(words)):
        prefetch(slots, _home(words[np.uint64(min(i + AHEAD, len(words) - 1))], size))
        slot = _slot(slots, words[i], size)
        if slots[slot + _ONE] == 0:
            slots[slot], slots[slot + _ONE] = words[i], i + 1
            distinct += 1
            if 4 * distinct > 3 * size:
                return -1
        groups[i] = slots[slot + _ONE] - 1
    return distinct


@kernel(reads(int64), reads(int64), writes(int32))
def _find_hashed(words: Any, slots: Any, groups: Any) -> None:
    size = len(slots) // 2
    for i in range(len(words)):
        prefetch(slots, _home(words[np.uint64(min(i + AHEAD, len(words) - 1))], size))
        groups[i] = slots[_slot(slots, words[i], size) + _ONE] - 1


@kernel(reads(int32), writes(uint32), writes(uint32))
def _number(groups: Any, firsts: Any, ranks: Any) -> None:
    count = 0
    for i in range(len(groups)):
        firsts[np.uint64(count)], ranks[i] = i, count
        ranks[i] = ranks[np.uint64(groups[i])]
        count += groups[i] == i


@kernel(reads(int32), reads(uint32), writes(uint32))
def _spans(groups: Any, starts: Any, spans: Any) -> int:
    """Each position's range in the rows sorted by group, and the total of their lengths."""
    total: Any = 0
    for i in range(len(groups)):
        prefetch(starts, groups[np.uint64(min(i + 2 * AHEAD, len(groups) - 1))])
        # With no group, both ends are the first start.
        first, last = starts[np.uint64(max(groups[i], 0))], starts[np.uint64(groups[i] + 1)]
        spans[np.uint64(2 * i)], spans[np.uint64(2 * i + 1)] = first, last
        total += np.int64(last) - np.int64(first)
    return total


@kernel(writes(uint32), reads(uint32), int64, writes(uint32), writes(uint32))
def _expand(spans: Any, rows: Any, i: int, positions: Any, matches: Any) -> int:
    """Fill the outputs from position i on, using up the spans. It gives where to go on."""
    filled = 0
    while True:
        prefetch(rows, spans[np.uint64(min(2 * (i + AHEAD), len(spans) - 2))])
        start, stop = np.int64(spans[np.uint64(2 * i)]), np.int64(spans[np.uint64(2 * i + 1)])
        while start < stop and filled < len(positions):
            positions[np.uint64(filled)], matches[np.uint64(filled)] = i, rows[np.uint64(start)]
            start, filled = start + 1, filled + 1
        if filled == len(positions):
            spans[np.uint64(2 * i)] = start
            return i
        i += 1
