"""The runs that a sweep has made so far."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from dxjoin.errors import OptionError
from experiments.design import Case, Variant
from reports import records
from reports.cells import Cell, Results
from reports.records import OK, Record

_CHECKING = 1.5
"""Until it has been timed, a run with the check of its answer is taken to be this much longer."""


class Ledger:
    def __init__(self, kept: Iterable[Record] = ()) -> None:
        self._cells: dict[str, list[Record]] = defaultdict(list)
        self._costs: dict[str, float] = {}
        self.last_round = -1
        for record in kept:
            self.add(record, _CHECKING * (record.seconds or 0))

    def add(self, record: Record, cost: float) -> None:
        """`cost` is the seconds that the run took from the budget."""
        self._cells[record.cell].append(record)
        self._costs[record.cell] = (cost + self._costs.get(record.cell, cost)) / 2
        self.last_round = max(self.last_round, record.turn)

    def runs(self, case: Case, variant: Variant) -> list[Record]:
        return self._cells[key(case, variant)]

    def works(self, case: Case, variant: Variant) -> bool:
        """A variant that has failed, or was too large, is not run again."""
        return all(run.status == OK for run in self.runs(case, variant))

    def cost(self, cell: str) -> float:
        return self._costs[cell]

    def results(self, cases: Sequence[Case]) -> Results:
        runs = (self.runs(case, variant) for case in cases for variant in case.variants)
        return Results(tuple(Cell(tuple(each)) for each in runs if each))

    def check_settings(self, cases: Sequence[Case]) -> None:
        """Repeats under other settings would be averaged with the earlier ones."""
        for case in cases:
            for variant in case.variants:
                if any(run.settings != variant.settings for run in self.runs(case, variant)):
                    raise OptionError(
                        f"The recorded runs of {variant.name} had other settings. "
                        "Resume with the same flags, or choose another --out."
                    )


def key(case: Case, variant: Variant) -> str:
    return records.cell_id(case.sweep, dict(case.parameters), variant.name)
