"""Reduce for range and as-of joins: drop the rows that lie outside all the other side's bounds."""

from collections.abc import Iterator, Sequence

import numpy as np

from dxjoin import types
from dxjoin.cost.model import Model, Work
from dxjoin.cost.profile import Profile
from dxjoin.expr.inequalities import bounds_of
from dxjoin.expr.tree import Column, Expr, conjunction, ids_of
from dxjoin.kernels.covers import Covered, cover
from dxjoin.kernels.keys import KeyColumns
from dxjoin.kernels.rows import Rows
from dxjoin.kernels.ruler import LARGEST
from dxjoin.plan.logical import Nearest
from dxjoin.plan.physical import Reach

_USEFUL_SHARE = 0.6
_LATER_VISITS = 4
"""A row that stays is decoded, searched for or sorted, and perhaps moved."""


def reaches(predicates: Sequence[Expr], target: Profile, source: Profile) -> Iterator[Reach]:
    """For each of the target's columns, the source's columns between which it must lie."""
    found = bounds_of(conjunction(predicates), ids_of(target.facts)).values()
    bounds = [b for b in found if b.other in source.facts and _on_one_scale(b.own, b.other)]
    for column in dict.fromkeys(bound.own for bound in bounds):
        ends = {bound.upper: bound.other for bound in bounds if bound.own == column}
        yield Reach(column, ends.get(False), ends.get(True))


def reach_of_left(on: Nearest) -> Iterator[Reach]:
    """The right rows that an as-of join's left rows could choose."""
    if not _on_one_scale(on.left, on.right):
        return
    if on.tolerance is not None and on.tolerance <= LARGEST:
        yield Reach(on.right, on.left, on.left, int(on.tolerance))
    elif on.direction != "nearest":
        low, high = (None, on.left) if on.direction == "backward" else (on.left, None)
        yield Reach(on.right, low, high)


def share_within(reach: Reach, target: Profile, source: Profile) -> float:
    """The share of the target's rows that the filter would leave."""
    mine, theirs = target.sample, source.sample
    if not (mine and mine.frame.height and mine.has([reach.column.id])):
        return 1.0
    if not (theirs and theirs.frame.height and theirs.has(reach.names)):
        return 1.0
    ranges = cover([reach.of(Rows.of(theirs.frame))])
    if theirs.share < 1 and len(ranges):  # The rows that were not drawn may fill the gaps.
        ranges = np.array([[ranges[0, 0], ranges[-1, 1]]])
    words = KeyColumns.grouping((reach.column.id,)).encode(Rows.of(mine.frame)).values
    return max(int(Covered(ranges).test(words, words).sum()), 0.5) / len(words)


def pays(share: float, target_rows: float, source_rows: float, model: Model) -> bool:
    saved = Work(missed_rows=_LATER_VISITS * target_rows * (1 - share) / model.threads)
    cost = Work(
        stages=2,
        missed_rows=_LATER_VISITS * source_rows / model.threads,
        filtered_rows=target_rows / model.threads,
    )
    return share < _USEFUL_SHARE and model.seconds(saved) > model.seconds(cost)


def _on_one_scale(a: Column, b: Column) -> bool:
    whole = types.fits_int64(a.type) or types.is_temporal(a.type)
    return whole and types.same_key(a.type, b.type)
