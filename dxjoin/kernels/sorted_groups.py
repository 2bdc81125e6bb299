"""Words sorted within their groups, and finding where other words would stand among them.

Each group's range of values is cut into equal cells, about one for each word. A word's cell is
arithmetic, so sorting is mostly counting, and a search mostly two memory accesses. Only where the
values crowd into a few cells does either take a logarithm's time.
"""

from typing import Any

import numpy as np
import polars as pl
from numba import boolean, int32, int64, uint32

from dxjoin.kernels.compiled import AHEAD, inlined, kernel, prefetch, reads, writes
from dxjoin.kernels.gather import take
from dxjoin.kernels.memory import empty
from dxjoin.kernels.partition import counting_sort

_LOW, _HIGH, _SHIFT, _FIRST_CELL = range(4)
_FIELDS = 4
_INSERTED_UP_TO = 48
"""The most words of one cell that insertion sorts faster than a library's call does."""


class SortedGroups:
    """Groups count from zero, and the one after the last is empty. Equal words keep their order."""

    def __init__(self, groups: np.ndarray, count: int, words: np.ndarray) -> None:
        self._grids = np.zeros(_FIELDS * (count + 1), np.int64)
        self.edges = np.zeros(count + 2, np.uint32)
        """The position at which each group starts."""
        cell_count = _lay_out(groups, words, self._grids, self.edges)
        cells = empty(len(words), np.int32)
        _cells(groups, words, self._grids, cells)
        self.order, self._starts = counting_sort(cells, cell_count)
        """The number of the word at each position."""
        self.words = take(words, self.order)
        crowded = np.zeros(len(words), np.bool_)
        if _sort_cells(self._starts, self.words, self.order, crowded):
            self._sort_crowded(np.flatnonzero(crowded), groups, count)

    def locate(self, groups: np.ndarray, words: np.ndarray, after: bool) -> np.ndarray:
        """For each word, the position in its group before the words equal to it, or `after`."""
        cells = empty(len(words), np.int32)
        _cells(groups, words, self._grids, cells)
        positions = cells.view(np.uint32)
        _locate(words, self._starts, self.words, after, positions)
        return positions

    def starts(self, groups: np.ndarray) -> np.ndarray:
        return take(self.edges, groups)

    def stops(self, groups: np.ndarray) -> np.ndarray:
        return take(self.edges[1:], groups)

    def _sort_crowded(self, positions: np.ndarray, groups: np.ndarray, count: int) -> None:
        order = self.order[positions]
        frame = pl.DataFrame({"group": take(groups, order), "word": self.words[positions]})
        by = ["group", "word"] if count > 1 else ["word"]
        frame = frame.with_columns(order=order).sort(by, maintain_order=True)
        self.words[positions], self.order[positions] = frame["word"], frame["order"]


def sorted_order(words: np.ndarray) -> np.ndarray:
    return SortedGroups(np.zeros(len(words), np.uint32), 1, words).order


@inlined
def _offset(word: Any, low: Any, shift: Any) -> Any:
    return np.int64((np.uint64(word) - np.uint64(low)) >> np.uint64(shift))


@kernel(reads(uint32), reads(int64), writes(int64), writes(uint32))
def _lay_out(groups: Any, words: Any, grids: Any, edges: Any) -> int:
    """Give each group its range of values, its cells and its positions. It returns the cells."""
    for i in range(len(words)):
        at, size = np.uint64(_FIELDS * np.int64(groups[i])), np.uint64(groups[i]) + np.uint64(1)
        low, high = at + np.uint64(_LOW), at + np.uint64(_HIGH)
        if words[i] < grids[low] or not edges[size]:
            grids[low] = words[i]
        if words[i] > grids[high] or not edges[size]:
            grids[high] = words[i]
        edges[size] += 1
    cells = 0
    for group in range(len(edges) - 1):
        grid, shift, most = _FIELDS * group, 0, np.uint64(max(edges[group + 1], 2))
        while np.uint64(_offset(grids[grid + _HIGH], grids[grid + _LOW], shift)) >= most:
            shift += 1
        grids[grid + _SHIFT], grids[grid + _FIRST_CELL] = shift, cells
        cells += _offset(grids[grid + _HIGH], grids[grid + _LOW], shift) + 1
        edges[group + 1] += edges[group]
    return cells


@kernel(reads(uint32), reads(int64), reads(int64), writes(int32))
def _cells(groups: Any, words: Any, grids: Any, cells: Any) -> None:
    for i in range(len(words)):
        if len(grids) > 2**16:
            prefetch(grids, _FIELDS * np.int64(groups[np.uint64(min(i + AHEAD, len(words) - 1))]))
        at = _FIELDS * np.int64(groups[i])
        low, high = grids[np.uint64(at + _LOW)], grids[np.uint64(at + _HIGH)]
        offset = _offset(min(max(words[i], low), high), low, grids[np.uint64(at + _SHIFT)])
        cells[i] = grids[np.uint64(at + _FIRST_CELL)] + offset


@kernel(reads(uint32), writes(int64), writes(uint32), writes(boolean))
def _sort_cells(starts: Any, words: Any, order: Any, crowded: Any) -> bool:
    """Sort the small cells, and flag the words of the large ones that are out of order."""
    any_crowded = False
    for cell in range(len(starts) - 1):
        start, stop = np.int64(starts[cell]), np.int64(starts[np.uint64(cell + 1)])
        for i in range(start + 1, stop):
            word, number = words[np.uint64(i)], order[np.uint64(i)]
            if word >= words[np.uint64(i - 1)]:
                continue
            if stop - start > _INSERTED_UP_TO:
                for position in range(start, stop):
                    crowded[np.uint64(position)] = True
                any_crowded = True
                break
            to = i
            while to > start and words[np.uint64(to - 1)] > word:
                words[np.uint64(to)] = words[np.uint64(to - 1)]
                order[np.uint64(to)] = order[np.uint64(to - 1)]
                to -= 1
            words[np.uint64(to)], order[np.uint64(to)] = word, number
    return any_crowded


@kernel(reads(int64), reads(uint32), reads(int64), boolean, writes(uint32))
def _locate(wanted: Any, starts: Any, words: Any, after: bool, found: Any) -> None:
    """`found` comes with each word's cell."""
    last = len(wanted) - 1
    for i in range(len(wanted)):
        if i + 2 * AHEAD <= last:
            prefetch(starts, found[np.uint64(i + 2 * AHEAD)])
            prefetch(words, starts[found[np.uint64(i + AHEAD)]])
        cell, word = np.uint64(found[i]), wanted[i]
        at: Any = np.int64(starts[cell])
        size = np.int64(starts[cell + np.uint64(1)]) - at
        while size > 4:
            half = size >> 1
            tried = words[np.uint64(at + half - 1)]
            at += half * ((tried < word) | (after & (tried == word)))
            size -= half
        # The last few are counted, as a branch on so small a size could not be predicted.
        below = 0
        if len(words):
            for step in range(4):
                tried = words[np.uint64(min(at + step, len(words) - 1))]
                below += (step < size) & ((tried < word) | (after & (tried == word)))
        found[i] = at + below
