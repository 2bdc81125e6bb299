"""What a sweep runs next.

An experiment goes round its whole grid (`Rounds`), so that a slow minute falls on every case and
becomes no trend. A benchmark, whose cases are costly to set up, takes them one by one (`Turns`).
"""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from experiments.design import Case, Variant
from experiments.harness.ledger import Ledger, key
from reports.cells import Results
from reports.comparisons import FIRM, LEAST_LEAD, MARGIN, OPEN, Comparison
from reports.questions import Question

LEAST_ROUNDS = 2
MOST_ROUNDS = 120
_CONFIRMING = 0.15
"""What it is worth to make a settled comparison firm, where settling it is worth 1."""
_MOST_GROWTH = 3
_HORIZON = 0.5
"""The share of the time left that one plan may promise. The rest waits for what it will show."""


@dataclass(frozen=True)
class Visit:
    """One run of each of these variants, in this order."""

    case: Case
    variants: Sequence[Variant]
    round: int


class Schedule(Protocol):
    revisits: bool
    """Whether it comes back to a case after it has gone on to another."""

    def due(self, cases: Sequence[Case]) -> bool:
        """Whether anything is left to run."""

    def visits(self, cases: Sequence[Case]) -> Iterator[Visit]:
        """Each visit must be in the ledger before the next is asked for."""


@dataclass
class Turns:
    """`repeats` runs of each variant, or fewer if they would take over `patience` seconds."""

    ledger: Ledger
    repeats: int
    patience: float
    revisits: bool = False

    def due(self, cases: Sequence[Case]) -> bool:
        return any(self._wants(case, variant) for case in cases for variant in case.variants)

    def visits(self, cases: Sequence[Case]) -> Iterator[Visit]:
        for case in cases:
            while self.due([case]):
                waiting = [variant for variant in case.variants if self._wants(case, variant)]
                turn = min(len(self.ledger.runs(case, variant)) for variant in waiting)
                # Whoever follows the largest variant inherits its garbage, so the order rotates.
                first = turn % len(waiting)
                rotated = [*waiting[first:], *waiting[:first]]
                behind = [each for each in rotated if len(self.ledger.runs(case, each)) == turn]
                yield Visit(case, behind, turn)

    def _wants(self, case: Case, variant: Variant) -> bool:
        runs, wanted = self.ledger.runs(case, variant), self.repeats
        fastest = min((run.seconds or 0 for run in runs), default=0)
        if fastest * wanted > self.patience:
            # The median of two runs is no safer than one run, so it is one, or three or more.
            affordable = int(self.patience / fastest)
            wanted = min(wanted, max(3, affordable)) if affordable > 1 else 1
        return self.ledger.works(case, variant) and len(runs) < wanted


@dataclass
class Rounds:
    """`least` rounds of everything, then rounds of the open questions until `deadline`."""

    ledger: Ledger
    least: int
    deadline: float
    questions: Callable[[Results], Sequence[Question]]
    seed: int
    clock: Callable[[], float] = time.monotonic
    revisits: bool = True

    def due(self, cases: Sequence[Case]) -> bool:
        return any(self._short(case) for case in cases) or bool(self._chosen(cases))

    def visits(self, cases: Sequence[Case]) -> Iterator[Visit]:
        for case in cases:
            if not case.timed:
                while short := self._short(case):
                    yield Visit(case, short, len(self.ledger.runs(case, short[0])))
        cases = [case for case in cases if case.timed]
        while any(self._short(case) for case in cases):
            yield from self._round([(case, self._short(case)) for case in cases])
        while chosen := self._chosen(cases):
            plan = [(case, [v for v in case.variants if key(case, v) in chosen]) for case in cases]
            for visit in self._round(plan):
                cost = sum(self.ledger.cost(key(visit.case, each)) for each in visit.variants)
                if self.clock() + cost > self.deadline:
                    return
                yield visit

    def _short(self, case: Case) -> list[Variant]:
        """The variants that need another run. All do if one does, or it would have no partner."""
        working = [variant for variant in case.variants if self.ledger.works(case, variant)]
        short = any(len(self.ledger.runs(case, each)) < self.least for each in working)
        return working if short else []

    def _round(self, plan: Sequence[tuple[Case, list[Variant]]]) -> Iterator[Visit]:
        number = self.ledger.last_round + 1
        shuffled = random.Random(f"{self.seed}/{number}").sample
        for case, variants in shuffled(plan, len(plan)):
            if variants:
                yield Visit(case, shuffled(variants, len(variants)), number)

    def _chosen(self, cases: Sequence[Case]) -> set[str]:
        """The cells of the next round: first those whose answers cost least for their worth."""
        left = self.deadline - self.clock()
        if left <= 0:
            return set()
        timed = self.ledger.results([case for case in cases if case.timed])
        wishes = []
        for question in self.questions(timed):
            comparison = question.comparison
            cells = [comparison.first, comparison.second]
            if _firm(comparison) or min(len(cell.records) for cell in cells) >= MOST_ROUNDS:
                continue
            keys = {cell.records[0].cell for cell in cells}
            cost, rounds = sum(map(self.ledger.cost, keys)), _rounds_needed(comparison)
            worth = question.worth * (1 if comparison.verdict == OPEN else _CONFIRMING)
            if cost <= left:
                wishes.append((cost * rounds / worth, rounds, keys))
        chosen: set[str] = set()
        promised = 0.0
        for _, rounds, keys in sorted(wishes, key=lambda wish: wish[0]):
            promised += rounds * sum(map(self.ledger.cost, keys - chosen))
            if chosen and promised > _HORIZON * left:
                break
            chosen |= keys
        return chosen


def _firm(comparison: Comparison) -> bool:
    """Whether it may be left alone. At a lower confidence, a lucky round would close it."""
    return comparison.ratio.verdict(FIRM) != OPEN and not comparison.disturbed


def _rounds_needed(comparison: Comparison) -> float:
    """A guess at the further rounds that would settle it: an interval shrinks with their root."""
    ratio = comparison.ordered.ratio
    if math.isinf(ratio.error) or comparison.verdict != OPEN:
        return LEAST_ROUNDS
    margin, lead = math.log(MARGIN), math.log(LEAST_LEAD)
    distance = ratio.log - lead if ratio.log > margin else margin - ratio.log
    # While the error is large the truth may well be further from the line than it seems.
    growth = min((2.3 * ratio.error / max(distance, 1e-3)) ** 2, _MOST_GROWTH)
    return max(1, comparison.rounds * (growth - 1))
