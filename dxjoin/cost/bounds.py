"""The share of two tables' pairs of rows that a join's inequalities leave."""

import numpy as np

from dxjoin.cost.link import End
from dxjoin.cost.profile import UNKNOWN_SELECTIVITY
from dxjoin.expr.inequalities import Search
from dxjoin.expr.tree import conjuncts
from dxjoin.kernels.key_groups import KeyGroups
from dxjoin.kernels.keys import KeyColumns
from dxjoin.kernels.range_totals import RangeTotals
from dxjoin.kernels.ranges import RangeIndex, without_nulls
from dxjoin.kernels.rows import Rows

_MOST_ROWS = 8192
_TELLING_PAIRS = 1000
_UNSAMPLED_INTERVAL = 0.01
_NO_KEYS = KeyColumns((), ())


def share_within_bounds(own: End, other: End, search: Search) -> float:
    """Of the pairs with equal keys. It counts the samples' range join, which makes no pairs."""
    bounds, rest = search.bounds, UNKNOWN_SELECTIVITY ** len(conjuncts(search.rest))
    mine, theirs = own.profile.sample, other.profile.sample
    if not (
        mine
        and theirs
        and min(mine.frame.height, theirs.frame.height)
        and mine.has(bound.own.id for bound in bounds)
        and theirs.has(bound.other.id for bound in bounds)
    ):
        narrow = search.shape in ("band", "point in interval")
        return rest * (_UNSAMPLED_INTERVAL if narrow else UNKNOWN_SELECTIVITY ** len(bounds))
    build, probe = _thinned(Rows.of(mine.frame)), _thinned(Rows.of(theirs.frame))
    within, pairs = 0, 0
    if own.columns and own.sample and other.sample:
        within, pairs = _counted(build, own.keys, probe, other.keys, search)
    if pairs < _TELLING_PAIRS and (not within or not mine.share == theirs.share == 1):
        # Too few keys met, so take it that the bounds do not depend on the keys.
        within, pairs = _counted(build, _NO_KEYS, probe, _NO_KEYS, search)
    if within:
        return rest * within / pairs
    # Runs from sorted files may miss each other altogether, so allow each row one partner.
    return rest * min(0.5 / max(pairs, 1), 1 / max(min(own.profile.rows, other.profile.rows), 1))


def _thinned(rows: Rows) -> Rows:
    if rows.height <= _MOST_ROWS:
        return rows
    chosen = np.random.default_rng(0).choice(rows.height, _MOST_ROWS, replace=False, shuffle=False)
    return rows.take(chosen.astype(np.uint32))


def _counted(
    build: Rows, build_keys: KeyColumns, probe: Rows, probe_keys: KeyColumns, search: Search
) -> tuple[int, int]:
    """The pairs within the bounds, and those with equal keys."""
    usable = without_nulls(build, [bound.own for bound in search.bounds])
    keys = KeyGroups(build, build_keys, usable)
    groups = keys.find(probe, probe_keys)
    pairs = int(np.bincount(keys.index.groups)[groups[groups >= 0]].sum())
    if not pairs:
        return 0, 0
    index = RangeIndex(build, keys, search)
    totals = RangeTotals(index, index.spans(probe, groups), build, index.order)
    return int(totals.partners.sum()), pairs * build.height // len(index.order)
