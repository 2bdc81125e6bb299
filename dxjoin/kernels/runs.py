"""Runs of sorted rows: where they start and end, searching in them, and each group's first few."""

from typing import Any

import numpy as np
from numba import boolean, int64

from dxjoin.kernels.compiled import kernel, reads, writes
from dxjoin.kernels.memory import empty, filled
from dxjoin.kernels.sort_order import Digit

_GREATEST = 2**63 - 1


def run_starts(flags: np.ndarray, offset: int, first: int) -> np.ndarray:
    """Where each row's run starts, counting from `offset`. The first run starts at `first`."""
    starts = empty(len(flags), np.int64)
    _starts(flags, offset, first, starts)
    return starts


def run_ends(flags: np.ndarray, offset: int, last: int) -> np.ndarray:
    """Where the run after each row's starts. The last run ends at `last`."""
    ends = empty(len(flags), np.int64)
    _ends(flags, offset, last, ends)
    return ends


def search(
    words: np.ndarray, targets: np.ndarray, starts: np.ndarray, ends: np.ndarray, after: bool
) -> np.ndarray:
    """For each target, the first place between its start and end that is not before it.

    With `after`, equal words are passed too. Each search begins where the last one ended.
    """
    places = empty(len(targets), np.int64)
    _search(words, targets, starts, ends, after, places)
    return places


def leaders(groups: Digit, words: np.ndarray, count: int, distinct: bool) -> np.ndarray:
    """Whether each row has one of its group's `count` least words, or least distinct words."""
    flags = empty(len(words), np.bool_)
    least = filled(count << groups.bits, _GREATEST, np.int64)
    _leaders(groups.words, groups.low, words, count, distinct, least, flags)
    return flags


@kernel(reads(boolean), int64, int64, writes(int64))
def _starts(flags: Any, offset: int, start: int, starts: Any) -> None:
    for i in range(len(flags)):
        start = offset + i if flags[i] and i else start
        starts[i] = start


@kernel(reads(boolean), int64, int64, writes(int64))
def _ends(flags: Any, offset: int, end: int, ends: Any) -> None:
    for i in range(len(flags) - 1, -1, -1):
        ends[np.uint64(i)] = end
        end = offset + i if flags[np.uint64(i)] else end


@kernel(reads(int64), reads(int64), reads(int64), reads(int64), boolean, writes(int64))
def _search(words: Any, targets: Any, starts: Any, ends: Any, after: bool, places: Any) -> None:
    at = 0
    for i in range(len(targets)):
        at, target = min(max(at, starts[i]), ends[i]), targets[i]
        while at > starts[i] and (
            words[at - 1] > target or (words[at - 1] == target and not after)
        ):
            at -= 1
        while at < ends[i] and (words[at] < target or (words[at] == target and after)):
            at += 1
        places[i] = at


@kernel(reads(int64), int64, reads(int64), int64, boolean, writes(int64), writes(boolean))
def _leaders(
    groups: Any, low: int, words: Any, count: int, distinct: bool, least: Any, flags: Any
) -> None:
    """`least` holds each group's words so far, the greatest first."""
    if count == 1:
        for i in range(len(words)):
            group = np.uint64(groups[i] - low)
            least[group] = min(least[group], words[i])
    else:
        for i in range(len(words)):
            first, word = (groups[i] - low) * count, words[i]
            if word < least[np.uint64(first)]:
                at = first
                while at + 1 < first + count and least[at + 1] > word:
                    at += 1
                if not (distinct and at + 1 < first + count and least[at + 1] == word):
                    for place in range(first, at):
                        least[place] = least[place + 1]
                    least[at] = word
    for i in range(len(words)):
        flags[i] = words[i] <= least[np.uint64((groups[i] - low) * count)]
