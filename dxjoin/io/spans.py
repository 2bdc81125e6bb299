"""Divides a table's rows among tasks, and picks the runs of a sample."""

import math
import random
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple, TypeVar

_OVERSHOOT = 1.25  # A block this much over the target is still cheaper to read whole.
_MOST_BLOCKS = 1024
RUNS_PER_SPLIT = 4
_BLOCKS_PER_RUN = 64
T = TypeVar("T")


class Span(NamedTuple):
    """Consecutive rows of one unit, such as a file."""

    unit: int
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start


Batch = tuple[Span, ...]
"""The spans that are read into one frame."""


def pack(blocks: Sequence[Span], rows: int, whole: bool = False) -> list[list[Batch]]:
    """Splits of one batch of about `rows` rows. Small blocks are joined, and large ones cut.

    If blocks must stay `whole`, a large one is a split of several batches.
    """
    if whole:
        splits: list[list[Batch]] = []
        for large, run in groupby(blocks, lambda block: block.rows > rows * _OVERSHOOT):
            if large:
                splits += [[(span,) for span in _cut(block, rows)] for block in run]
            else:
                splits += pack(list(run), rows)
        return splits
    total = sum(block.rows for block in blocks)
    if not total:
        return []
    target = total / math.ceil(total / rows)
    groups: list[list[Span]] = [[]]
    held = 0
    for span in (span for block in blocks if block.rows for span in _cut(block, rows)):
        full = held + span.rows / 2 > target or held + span.rows > rows * _OVERSHOOT
        if held and (full or len(groups[-1]) == _MOST_BLOCKS):
            groups.append([])
            held = 0
        groups[-1].append(span)
        held += span.rows
    return [[_merged(group)] for group in groups]


def sample(
    blocks: Sequence[Span], rows: int, seed: int, cheap: bool = False, most_runs: int | None = None
) -> list[list[Batch]]:
    """Splits whose batches are runs, one at a random place in each equal stretch of the rows."""
    starts = [0, *accumulate(block.rows for block in blocks)]
    total, rows = starts[-1], max(rows, 1)
    if rows >= total:
        return pack(blocks, rows)
    # Unless it is `cheap`, a run costs about as much as its whole block.
    count = min(max(rows // 2048 if cheap else len(blocks) // _BLOCKS_PER_RUN, 8), 32, rows)
    count = min(count, most_runs or count)
    random_ = random.Random(seed)
    runs = []
    for low, high in pairwise(total * i // count for i in range(count + 1)):
        length = min(math.ceil(rows / count), high - low)
        start = random_.randint(low, high - length)
        runs.append(_between(blocks, starts, start, start + length))
    return chunks(runs, RUNS_PER_SPLIT)


def chunks(items: Sequence[T], size: int) -> list[list[T]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]


def _cut(block: Span, rows: int) -> list[Span]:
    if block.rows <= rows * _OVERSHOOT:
        return [block]
    parts = math.ceil(block.rows / rows)
    edges = (block.start + block.rows * i // parts for i in range(parts + 1))
    return [Span(block.unit, start, stop) for start, stop in pairwise(edges)]


def _between(blocks: Sequence[Span], starts: Sequence[int], start: int, stop: int) -> Batch:
    spans = []
    while start < stop:
        index = bisect_right(starts, start) - 1
        shift = blocks[index].start - starts[index]
        end = min(stop, starts[index + 1])
        spans.append(Span(blocks[index].unit, start + shift, end + shift))
        start = end
    return _merged(spans)


def _merged(spans: Iterable[Span]) -> Batch:
    merged: list[Span] = []
    for span in spans:
        if merged and (merged[-1].unit, merged[-1].stop) == (span.unit, span.start):
            merged[-1] = merged[-1]._replace(stop=span.stop)
        else:
            merged.append(span)
    return tuple(merged)
