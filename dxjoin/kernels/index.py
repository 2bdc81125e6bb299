"""The hash table: from a word to the rows that have it."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numba import boolean, int32, int64, uint32, uint64

from dxjoin.kernels.compiled import AHEAD, kernel, mix, prefetch, reads, scale, writes
from dxjoin.kernels.memory import empty, filled
from dxjoin.kernels.partition import counting_sort

_DENSE_SLOTS_PER_ROW = 8
_CACHED_SLOTS = 2**19
_BLOCK = 2048
_ZERO, _ONE, _TWO = map(np.uint64, range(3))
_SPARSE_UP_TO_ROWS = 2**15
"""A table that stays in the cache regardless is given room, so that few probes collide."""


class WordIndex:
    """A word's group is the number of the first row that has it, or -1 if none has.

    Words in a narrow range address an array directly. Others go in an open-addressing table whose
    slots hold the word and its row plus one, so a lookup touches one cache line.
    """

    def __init__(self, words: np.ndarray, probed: bool = False) -> None:
        """One that will be `probed` by many more words is worth a sparser array."""
        spare = _CACHED_SLOTS if probed else 1024
        self.words = words
        self.groups = empty(len(words), np.int32)
        self._low, high = (int(words.min()), int(words.max())) if len(words) else (0, 0)
        self._dense = high - self._low < _DENSE_SLOTS_PER_ROW * len(words) + spare
        if self._dense:
            # The last slot stays empty, and stands for every word outside the range.
            self._slots = filled(high - self._low + 2, -1, np.int32)
            self.distinct = _fill_dense(words, self._low, self._slots, self.groups)
        else:
            for expected in (_about_distinct(words), len(words)):
                self._slots = _table(expected)
                if (distinct := _hashed(words, self._slots, True, self.groups)) >= 0:
                    break
            self.distinct = distinct

    @property
    def unique(self) -> bool:
        return bool(self.distinct == len(self.words))

    def find(self, words: np.ndarray) -> np.ndarray:
        groups = empty(len(words), np.int32)
        if self._dense:
            _find_dense(words, self._low, self._slots, groups)
        else:
            _hashed(words, self._slots, False, groups)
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
        return pairs_in_spans(spans, rows, _spans(groups, starts, spans), limit)


def pairs_in_spans(
    spans: np.ndarray, rows: np.ndarray, count: int, limit: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each span's number with each of the rows in it: `count` pairs, in even batches.

    `spans` has a start and a stop for each, and is used up.
    """
    position = 0
    for batches_left in range(-(-count // limit), 0, -1):
        size = -(-count // batches_left)
        positions, matches = empty(size, np.uint32), empty(size, np.uint32)
        position = _expand(spans, rows, position, positions, matches)
        count -= size
        yield positions, matches


def _table(words: int) -> np.ndarray:
    return filled(4 * (words + min(words, _SPARSE_UP_TO_ROWS)), 0, np.int64)


def _hashed(words: np.ndarray, slots: np.ndarray, insert: bool, groups: np.ndarray) -> int:
    return int(_look_up(words, slots, insert, groups, np.zeros(_BLOCK + 2 * AHEAD, np.uint64)))


def _about_distinct(words: np.ndarray) -> int:
    """A table for the distinct words, not for the rows, has fewer pages to clear and to miss."""
    if len(words) <= 4 * _SPARSE_UP_TO_ROWS:
        return len(words)
    some = empty(len(words) // 8, np.int64)
    if not 0 < (count := _one_in_64(words, some)) < len(some):
        return len(words)
    seen = _hashed(some[:count], _table(count), True, empty(count, np.int32))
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
        # A free slot has -1, which without its sign is greater than any row.
        first = min(np.uint32(slots[slot]), np.uint32(i))
        slots[slot] = groups[i] = first
        distinct += first == i
    return distinct


@kernel(reads(int64), int64, reads(int32), writes(int32))
def _find_dense(words: Any, low: int, slots: Any, groups: Any) -> None:
    outside = np.uint64(len(slots) - 1)
    for i in range(len(words)):
        if len(slots) > 2**17:
            prefetch(slots, words[np.uint64(min(i + 2 * AHEAD, len(words) - 1))] - low)
        slot = np.uint64(words[i]) - np.uint64(low)
        groups[i] = slots[slot if slot < outside else outside]


@kernel(reads(int64), writes(int64), boolean, writes(int32), writes(uint64))
def _look_up(words: Any, slots: Any, insert: bool, groups: Any, waiting: Any) -> int:
    """Find each word's group. It gives the words inserted, or -1 if the table gets too full.

    A block's words all try one slot, and then those that collided all try the next. That leaves
    no branch to mispredict. One that waits is its slot in the high half and its row in the low.
    """
    size, inserted, half = np.uint64(len(slots) // 2), 0, np.uint64(32)
    for start in range(0, len(words), _BLOCK):
        count = min(_BLOCK, len(words) - start)
        if insert and 8 * (inserted + count) > 7 * size:
            return -1
        for i in range(count):
            row = np.uint64(start + i)
            waiting[i] = scale(mix(words[row]), size) << half | row
        while count:
            left = 0
            for i in range(count):
                prefetch(slots, (waiting[np.uint64(i + 2 * AHEAD)] >> half) * _TWO)
                slot, row = waiting[i] >> half, waiting[i] & np.uint64(2**32 - 1)
                word, held, first = words[row], slots[slot * _TWO], slots[slot * _TWO + _ONE]
                free = first == 0
                if insert:
                    held += word & -np.int64(free)
                    first += free * np.int64(row + _ONE)
                    slots[slot * _TWO], slots[slot * _TWO + _ONE] = held, first
                    inserted += free
                groups[row] = first - 1
                following = slot + _ONE if slot + _ONE < size else _ZERO
                waiting[np.uint64(left)] = following << half | row
                left += (held != word) & (not free)
            count = left
    return inserted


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
