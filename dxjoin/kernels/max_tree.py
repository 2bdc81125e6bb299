"""The second inequality of a range join: in a span of positions, those whose word is high enough.

A tree of maxima, eight to a node, lets a search pass over all that is too low. So a few long
intervals among many short ones cost their own pairs, and nothing more.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import boolean, int64, uint32

from dxjoin.kernels.compiled import AHEAD, kernel, prefetch, reads, writes
from dxjoin.kernels.memory import empty, filled

_FAN, _BITS = 8, 3
_LEADERS = 4
_LOWEST = -(2**63)


class MaxTree:
    def __init__(self, words: np.ndarray, edges: np.ndarray) -> None:
        """`edges` has the positions at which groups start. No span crosses one."""
        sizes = [len(words) // _FAN * _FAN + _FAN]
        while sizes[-1] > _FAN:
            sizes.append(sizes[-1] // _FAN // _FAN * _FAN + _FAN)
        self._levels = np.cumsum([0, *sizes], dtype=np.int64)
        self._nodes = filled(int(self._levels[-1]), _LOWEST, np.int64)
        self._nodes[: len(words)] = words
        self._leaders = filled(2 * _LEADERS * (sizes[0] // _FAN + 1), _LOWEST, np.int64)
        """For each eight positions, the highest few of the group's words before them, and where
        they are. Mostly those are all that reach so far, and the tree is not needed."""
        _fill(self._nodes, self._levels, edges, self._leaders, np.empty(2 * _LEADERS, np.int64))

    def pairs(
        self, starts: np.ndarray, stops: np.ndarray, floors: np.ndarray, limit: int, one: bool
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each span's number with each of its positions whose word is at least its floor.

        They come about `limit` at a time, and `stops` is used up. `one` stops a span at its first.
        """
        span = 0
        while span < len(starts):
            numbers, positions = (empty(limit + _FAN + _LEADERS, np.uint32) for _ in range(2))
            tree = self._nodes, self._levels, self._leaders
            span, count = _search(*tree, starts, stops, floors, span, one, numbers, positions)
            yield numbers[:count], positions[:count]


@kernel(writes(int64), reads(int64), reads(uint32), writes(int64), writes(int64))
def _fill(nodes: Any, levels: Any, edges: Any, leaders: Any, best: Any) -> None:
    for level in range(len(levels) - 2):
        for i in range(levels[level + 1] - levels[level]):
            parent = np.uint64(levels[level + 1] + (i >> _BITS))
            nodes[parent] = max(nodes[parent], nodes[np.uint64(levels[level] + i)])
    for group in range(len(edges) - 1):
        for place in range(_LEADERS):
            best[place] = _LOWEST
        for i in range(np.int64(edges[group]), np.int64(edges[group + 1])):
            word, at = nodes[np.uint64(i)], i
            for place in range(_LEADERS):
                held, where = best[place], best[_LEADERS + place]
                higher = word > held
                best[place], word = (word, held) if higher else (held, word)
                best[_LEADERS + place], at = (at, where) if higher else (where, at)
            if i & (_FAN - 1) == _FAN - 1:
                for place in range(2 * _LEADERS):
                    leaders[np.uint64(2 * _LEADERS * ((i >> _BITS) + 1) + place)] = best[place]


@kernel(
    *(reads(int64), reads(int64), reads(int64)),
    *(reads(uint32), writes(uint32), reads(int64), int64, boolean),
    *(writes(uint32), writes(uint32)),
)
def _search(
    nodes: Any,
    levels: Any,
    leaders: Any,
    starts: Any,
    stops: Any,
    floors: Any,
    first: int,
    one: bool,
    numbers: Any,
    positions: Any,
) -> Any:
    """Walk each span from its end. It returns the span to go on from, and the pairs made."""
    count, room = 0, len(numbers) - _FAN - _LEADERS
    for span in range(first, len(starts)):
        soon = np.int64(stops[np.uint64(min(span + AHEAD, len(starts) - 1))]) - 1
        prefetch(nodes, soon)
        prefetch(nodes, soon - _FAN)
        prefetch(leaders, 2 * _LEADERS * (soon >> _BITS))
        start, stop = np.int64(starts[np.uint64(span)]), np.int64(stops[np.uint64(span)])
        floor, before = floors[np.uint64(span)], count
        while stop > start:
            if count >= room:
                stops[np.uint64(span)] = stop
                return span, count
            block = stop - 1 >> _BITS
            for step in range(_FAN):
                at = (block << _BITS) + step
                numbers[np.uint64(count)], positions[np.uint64(count)] = span, at
                count += (nodes[np.uint64(at)] >= floor) & (at >= start) & (at < stop)
            if block << _BITS <= start or (one and count > before):
                break
            best = 2 * _LEADERS * block
            if leaders[np.uint64(best + _LEADERS - 1)] < floor:
                for step in range(_LEADERS - 1):
                    at = leaders[np.uint64(best + _LEADERS + step)]
                    numbers[np.uint64(count)], positions[np.uint64(count)] = span, at
                    count += (leaders[np.uint64(best + step)] >= floor) & (at >= start)
                break
            # There is an earlier word that is high enough: climb until a node has one, and descend.
            level, node = 1, block - 1
            while nodes[np.uint64(levels[level] + node)] < floor:
                if node & (_FAN - 1):
                    node -= 1
                else:
                    level, node = level + 1, (node >> _BITS) - 1
            while level > 1:
                level, child = level - 1, 0
                for step in range(_FAN):
                    high = nodes[np.uint64(levels[level] + (node << _BITS) + step)] >= floor
                    child = step if high else child
                node = (node << _BITS) + child
            stop = node + 1 << _BITS
    return len(starts), count
