"""Two cells compared round by round, and what may be concluded from that.

The runs of one round were made side by side, so a slow spell of the machine slows both and leaves
their ratio alone. The interval is on that ratio.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations

from reports.cells import Cell, Results, disturbed
from reports.records import OK

FASTER, SAME, OPEN = "faster", "the same within 10%", "not settled"
CONFIDENCE = 0.95
FIRM = 0.999
"""The confidence that is asked of rounds in which other programs were busy."""
MARGIN = 1.10
LEAST_LEAD = 1.05
"""A lead must be surely more than this, so that looking after every round does not invent one."""

_ASSUMED_NOISE = 0.08
"""It counts as one more round, so that two or three which happen to agree prove little."""
_TRIMMED = 0.2
"""The share of the rounds left out at each end, so that one hiccup does not decide."""


@dataclass(frozen=True)
class Ratio:
    """An estimated ratio: its logarithm, with that one's standard error and degrees of freedom."""

    log: float
    error: float
    freedom: float

    @classmethod
    def of(cls, logs: Sequence[float]) -> "Ratio":
        """A trimmed mean, with Tukey and McLaughlin's error. One value has no interval."""
        if len(logs) == 1:
            return cls(logs[0], math.inf, 1)
        cut = int(_TRIMMED * len(logs))
        kept = sorted(logs)[cut : len(logs) - cut]
        clipped = [kept[0]] * cut + kept + [kept[-1]] * cut
        squares = statistics.pvariance(clipped) * len(clipped) + _ASSUMED_NOISE**2
        return cls(statistics.fmean(kept), math.sqrt(squares) / len(kept), len(kept))

    @classmethod
    def mean(cls, ratios: Sequence["Ratio"]) -> "Ratio":
        """The geometric mean of these very cases, with Satterthwaite's degrees of freedom."""
        log = statistics.fmean(ratio.log for ratio in ratios)
        variance = sum(ratio.error**2 for ratio in ratios)
        if math.isinf(variance):
            return cls(log, math.inf, 1)
        freedom = variance**2 / sum(ratio.error**4 / ratio.freedom for ratio in ratios)
        return cls(log, math.sqrt(variance) / len(ratios), freedom)

    @property
    def value(self) -> float:
        return math.exp(self.log)

    @property
    def inverse(self) -> "Ratio":
        return replace(self, log=-self.log)

    def interval(self, confidence: float = CONFIDENCE) -> tuple[float, float]:
        from scipy.special import stdtrit

        if math.isinf(self.error):
            return 0, math.inf
        margin = float(stdtrit(self.freedom, (1 + confidence) / 2)) * self.error
        return math.exp(self.log - margin), math.exp(self.log + margin)

    def verdict(self, confidence: float = CONFIDENCE) -> str:
        """FASTER does not say which side is: the ratio does."""
        above = self if self.log >= 0 else self.inverse
        low, high = above.interval(confidence)
        if high < MARGIN:
            return SAME
        return FASTER if low > LEAST_LEAD and above.value > MARGIN else OPEN


@dataclass(frozen=True)
class Comparison:
    """`ratio` is how many times as fast `first` is as `second`."""

    first: Cell
    second: Cell
    ratio: Ratio
    turns: frozenset[int]
    """The rounds that it rests on."""
    disturbed: bool
    """Whether it had to use rounds in which other programs were busy."""

    @cached_property
    def verdict(self) -> str:
        return self.ratio.verdict(FIRM if self.disturbed else CONFIDENCE)

    @property
    def rounds(self) -> int:
        return len(self.turns)

    @cached_property
    def paired(self) -> tuple[Cell, Cell]:
        """The two cells with just the runs that were compared, whose figures agree with it."""

        def used(cell: Cell) -> Cell:
            runs = (run for run in cell.records if run.turn in self.turns)
            return Cell(tuple(replace(run, contended_seconds=None) for run in runs))

        return used(self.first), used(self.second)

    @property
    def winner(self) -> Cell | None:
        return self.ordered.first if self.verdict == FASTER else None

    @property
    def ordered(self) -> "Comparison":
        """The same comparison, with the one that seems faster first."""
        if self.ratio.log >= 0:
            return self
        return replace(self, first=self.second, second=self.first, ratio=self.ratio.inverse)


def compare(first: Cell | None, second: Cell | None) -> Comparison | None:
    """None unless both have a time from one round."""
    if not (first and second and first.status == second.status == OK):
        return None
    others = {run.turn: run for run in second.records}
    pairs = [(run, others[run.turn]) for run in first.records if run.turn in others]
    quiet = [pair for pair in pairs if not any(map(disturbed, pair))]
    used = quiet if len(quiet) > 1 else pairs
    logs = {a.turn: math.log(b.seconds / a.seconds) for a, b in used if a.seconds and b.seconds}
    if not logs:
        return None
    ratio = Ratio.of(list(logs.values()))
    return Comparison(first, second, ratio, frozenset(logs), len(used) > len(quiet))


def overall(found: Sequence[Comparison]) -> tuple[Ratio, str]:
    """The geometric mean of some comparisons, and its verdict."""
    mean = Ratio.mean([each.ratio for each in found])
    return mean, mean.verdict(FIRM if any(each.disturbed for each in found) else CONFIDENCE)


def across(results: Results, first: str, second: str) -> list[Comparison]:
    """Two variants, in each case that has both."""
    found = (compare(case.one(variant=first), case.one(variant=second)) for case in results.cases())
    return list(filter(None, found))


@dataclass(frozen=True)
class Contest:
    """One case's leader against each of the others, the closest first."""

    leader: Cell
    against: Sequence[Comparison]

    @property
    def verdict(self) -> str:
        verdicts = {comparison.verdict for comparison in self.against}
        return OPEN if OPEN in verdicts else SAME if SAME in verdicts else FASTER

    @property
    def front(self) -> list[str]:
        """The leader, and those that it has not been shown to beat."""
        level = [each.second for each in self.against if each.winner is not self.leader]
        return [cell.variant for cell in (self.leader, *level)]


def contest(case: Results) -> Contest | None:
    """The leader is the cell whose worst comparison is best. Medians would be bent by a drift."""
    against: dict[int, list[Comparison]] = {}
    for first, second in permutations(case, 2):
        if found := compare(first, second):
            against.setdefault(id(first), []).append(found)
    rows = [sorted(row, key=lambda each: each.ratio.log) for row in against.values()]
    best = max(rows, key=lambda row: row[0].ratio.log, default=None)
    return Contest(best[0].first, best) if best else None


def contests(results: Results) -> list[Contest]:
    return list(filter(None, map(contest, results.cases())))


def against_leaders(challengers: Results, others: Results) -> list[Comparison]:
    """Each challenger against the leader of the other cells of its case."""
    found = []
    for cell in challengers:
        rivals = others.beside(cell)
        best = held.leader if (held := contest(rivals)) else next(iter(rivals.ranked()), None)
        found.append(compare(cell, best))
    return list(filter(None, found))
