"""How one table's rows match another's, as far as their samples tell."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dxjoin import types
from dxjoin.cost.profile import Profile
from dxjoin.cost.sample import Indexed, Sample, tickets_of
from dxjoin.expr.tree import Column, ids_of
from dxjoin.kernels.fold import sums_by
from dxjoin.kernels.gather import take, true_positions
from dxjoin.kernels.keys import KeyColumns

Weights = np.ndarray | float
"""A number for each row of a sample, or one number for them all."""

_TRUSTED_HITS = 10
_HEAVY_IN_SAMPLE = 3
_DENSE = 0.8
_PRIOR_PAIRS = 2
_TELLING_PAIRS = 100


@dataclass(frozen=True)
class End:
    profile: Profile
    columns: tuple[Column, ...]
    nulls_equal: tuple[bool, ...]

    @property
    def keys(self) -> KeyColumns:
        return KeyColumns(ids_of(self.columns), self.nulls_equal)

    @property
    def sample(self) -> Sample | None:
        sample = self.profile.sample
        return sample if sample and sample.frame.height and sample.has(self.keys.names) else None

    @property
    def distinct(self) -> float:
        return max(self.profile.distinct(self.columns), 1)

    def share_within(self, other: "End") -> float:
        """The share of the rows whose key lies in the other's range."""
        bounds, sample = other.profile.facts[other.columns[0]].bounds, self.sample
        if bounds is None or sample is None or len(self.columns) > 1:
            return 1.0
        if not types.fits_int64(self.columns[0].type):
            return 1.0
        words = sample.index(self.keys).index.words
        return (np.count_nonzero((words >= bounds[0]) & (words <= bounds[1])) or 0.5) / len(words)


@dataclass(frozen=True)
class _Seen:
    """The pairs that must speak for the target rows whose partners the source's sample hides."""

    unknown: np.ndarray
    of_source: np.ndarray
    of_target: np.ndarray
    pairs: float

    def typical(self, weights: Weights) -> float:
        """The mean weight of a source row that has a partner, which may be far from any row's."""
        if not isinstance(weights, np.ndarray):
            return weights
        # The fewer rows have a weight, the more pairs it takes to outvote the overall mean.
        votes = _PRIOR_PAIRS * len(weights) / (int(np.count_nonzero(weights)) or 1)
        total = float((self.of_source * weights).sum())
        return (total + votes * mean(weights)) / (self.pairs + votes)


@dataclass(frozen=True)
class _Alignment:
    source: Indexed
    scales: np.ndarray | None
    """How many rows each source row stands for, or 0 if its key is too rare to say."""
    found: np.ndarray
    """Each target row's group; one past the last if it has none."""
    seen: _Seen | None
    fanout: float
    """The mean number of partners of a row whose partners the sample does not show."""


class Link:
    """For each row of the target's sample, the weight of its partners in the source table.

    That is exact where the source's sample holds all of a key's rows, and scaled up for heavy
    keys. Other rows get the average, from the textbook formula corrected by the pairs seen.
    """

    def __init__(self, source: End, target: End) -> None:
        self.source, self.target = source, target

    def partners(self, weights: Weights, at_most_one: bool = False) -> Weights:
        """Sum the source rows' weights, or with `at_most_one` give the chance of any partner."""
        aligned = self._aligned
        average = aligned.fanout if aligned else self._prior
        if at_most_one:
            average = min(average * self.source.distinct / max(self.source.profile.rows, 1), 1)
            average = max(average, self._density)
        if aligned is None:
            return average * mean(weights)
        message: Weights = 0.0
        if aligned.scales is not None:
            sums = aligned.source.sums(aligned.scales * weights)
            message = take(np.minimum(sums, 1) if at_most_one else sums, aligned.found)
        if (seen := aligned.seen) is None:
            return message
        average *= seen.typical(weights)
        if at_most_one or seen.pairs < _TELLING_PAIRS:
            return message + average * seen.unknown
        # Credit the rows that were seen to match, so that the next table can tell them apart.
        return message + seen.of_target * (average * np.count_nonzero(seen.unknown) / seen.pairs)

    @cached_property
    def selectivity(self) -> float:
        """The share of all pairs of rows that match."""
        return mean(self.partners(1.0)) / max(self.source.profile.rows, 1e-9)

    @cached_property
    def _density(self) -> float:
        """A source that has nearly every integer in its range has those of a target within it."""
        source = self.source
        bounds = source.profile.facts[source.columns[0]].bounds
        if bounds is None or len(source.columns) > 1 or self.target.sample is None:
            return 0.0
        filled = min(source.distinct / (bounds[1] - bounds[0] + 1), 1)
        return filled * self.target.share_within(source) if filled > _DENSE else 0.0

    @cached_property
    def _prior(self) -> float:
        """Partners a row, if, where their ranges overlap, one side has all of the other's keys."""
        ends = (self.source, self.target)
        shares = (self.source.share_within(self.target), self.target.share_within(self.source))
        seen = [end.distinct * share for end, share in zip(ends, shares, strict=True)]
        owned = [
            domain * share
            for end, share in zip(ends, shares, strict=True)
            if (domain := end.profile.domain(end.columns)) is not None
        ]
        keys = max(*seen, min(*owned, self._overlap) if owned else 1, 1)
        if len(owned) == 2 and not (self.source.sample or self.target.sample):
            # Two results about one table's keys are seldom independent draws from them.
            keys = math.sqrt(keys * max(*seen, 1))
        return self.source.profile.rows * shares[0] * shares[1] / keys

    @property
    def _overlap(self) -> float:
        """The integers in both ranges. A calendar has far more days than the sales that use it."""
        bounds = [end.profile.facts[end.columns[0]].bounds for end in (self.source, self.target)]
        if len(self.source.columns) > 1 or bounds[0] is None or bounds[1] is None:
            return math.inf
        return min(bounds[0][1], bounds[1][1]) - max(bounds[0][0], bounds[1][0]) + 1

    @cached_property
    def _aligned(self) -> _Alignment | None:
        source, target = self.source.sample, self.target.sample
        if source is None or target is None:
            return None
        if source.clustered(self.source.columns[0].id) or target.clustered(
            self.target.columns[0].id
        ):
            return None  # Runs from a sorted file meet another sample only by luck.
        mine, theirs = source.index(self.source.keys), target.index(self.target.keys)
        found, present, size = mine.find(theirs), mine.present, len(mine.groups)
        pairs = take(mine.counts, found)
        everyone = np.ones(len(found), np.bool_)
        if source.share == 1:
            if target.share == 1 or np.count_nonzero(pairs) >= _TRUSTED_HITS:
                return _Alignment(mine, present, found, None, 0.0)
            scales, unknown, witnesses, coverage = None, everyone, everyone, 1.0
        elif self.source.keys.names == (source.key,):
            scales = present * np.where(source.by_row, 1 / source.share, 1)
            heavy = take(mine.sums(source.by_row), found) > 0
            shown = tickets_of(theirs.index.words) < source.share
            unknown, witnesses, coverage = ~(heavy | shown), shown & ~heavy, 1.0
        else:
            heavy = take(mine.counts, mine.groups) >= _HEAVY_IN_SAMPLE
            scales = present * heavy / source.share if heavy.any() else None
            unknown = pairs < _HEAVY_IN_SAMPLE
            # One popular target key would decide the average by being in the sample or not.
            popular = take(theirs.counts, theirs.groups) > _TRUSTED_HITS
            witnesses, coverage = unknown & ~popular, source.share
        scaled = 0 if scales is None else np.count_nonzero(scales > 1)
        prior = self._prior * (1 - scaled / size)
        expected = prior * np.count_nonzero(witnesses) * coverage
        of_target = pairs * witnesses
        total = float(of_target.sum())
        fanout = prior * (total + _PRIOR_PAIRS) / (expected + _PRIOR_PAIRS)
        partnered = take(found, true_positions(of_target > 0))
        of_source = take(sums_by(partnered, np.ones(len(partnered)), size), mine.groups) * present
        return _Alignment(mine, scales, found, _Seen(unknown, of_source, of_target, total), fanout)


def mean(weights: Weights) -> float:
    return float(weights.sum()) / len(weights) if isinstance(weights, np.ndarray) else weights
