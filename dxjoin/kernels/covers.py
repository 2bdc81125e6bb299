"""A few ranges that cover many intervals, as a filter on integers and times."""

from dataclasses import dataclass

import numpy as np

from dxjoin.kernels.filters import merge_ranges
from dxjoin.kernels.gather import take
from dxjoin.kernels.ruler import LARGEST
from dxjoin.kernels.sorted_groups import SortedGroups

_MOST_RANGES = 1024


def cover(parts: list[np.ndarray]) -> np.ndarray:
    """Sorted, disjoint (low, high) rows. If there are too many, the narrowest gaps are closed."""
    ranges = merge_ranges([part[part[:, 0] <= part[:, 1]] for part in parts])
    if len(ranges) <= _MOST_RANGES:
        return ranges
    gaps = (ranges[1:, 0] - ranges[:-1, 1]).view(np.uint64)
    kept = np.sort(np.argpartition(gaps, 1 - _MOST_RANGES)[1 - _MOST_RANGES :])
    return np.column_stack([ranges[np.r_[0, kept + 1], 0], ranges[np.r_[kept, -1], 1]])


def intervals(
    count: int, lows: np.ndarray | None, highs: np.ndarray | None, slack: int
) -> np.ndarray:
    """(low, high) rows. An end that is None is open, and the others are moved out by `slack`."""
    ranges = np.empty((count, 2), np.int64)
    ranges[:, 0] = ~LARGEST if lows is None else np.maximum(lows, ~LARGEST + slack) - slack
    ranges[:, 1] = LARGEST if highs is None else np.minimum(highs, LARGEST - slack) + slack
    if count and (lows is None or highs is None):
        return np.array([[ranges[:, 0].min(), ranges[:, 1].max()]])
    return ranges


@dataclass(frozen=True, eq=False)
class Covered:
    """A filter that is all description, and needs no bits."""

    ranges: np.ndarray
    name = "bounds"
    words = 1

    def add(self, bits: np.ndarray, keys: np.ndarray) -> None:
        raise TypeError("The ranges are fixed.")

    def test(self, bits: np.ndarray, keys: np.ndarray) -> np.ndarray:
        if not len(self.ranges):
            return np.zeros(len(keys), np.bool_)
        lows, highs = self.ranges[:, 0].copy(), self.ranges[:, 1].copy()
        if len(lows) == 1:
            return (keys >= lows[0]) & (keys <= highs[0])
        starts = SortedGroups(np.zeros(len(lows), np.uint32), 1, lows)
        started = starts.locate(np.zeros(len(keys), np.uint32), keys, True)
        return (started > 0) & (keys <= take(np.append(0, highs), started))
