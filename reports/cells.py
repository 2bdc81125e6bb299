"""A cell is the repeats of one variant on one case. These are their statistics."""

import json
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from reports.records import FIELDS, OK, WRONG, Record

CONFIDENCE = 0.95
T = TypeVar("T")


@dataclass(frozen=True)
class Interval:
    """A mean of `count` runs, and its confidence interval. One run has no interval."""

    mean: float
    low: float
    high: float
    count: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "Interval":
        """Student's t on the logarithms, since noise multiplies a time and cannot negate it."""
        if len(set(values)) == 1:
            return cls(values[0], values[0], values[0], len(values))
        from scipy.special import stdtrit

        positive = min(values) > 0
        sample = np.log(values) if positive else np.asarray(values, float)
        error = sample.std(ddof=1) / len(sample) ** 0.5
        margin = stdtrit(len(sample) - 1, (1 + CONFIDENCE) / 2) * error
        bounds = sample.mean() + np.array([0, -margin, margin])
        mean, low, high = (np.exp(bounds) if positive else np.maximum(bounds, 0)).tolist()
        return cls(mean, low, high, len(values))

    def apart(self, other: "Interval") -> bool:
        """Whether both have an interval, and the two do not overlap."""
        repeated = min(self.count, other.count) > 1
        return repeated and (self.high < other.low or other.high < self.low)


@dataclass(frozen=True)
class Cell:
    records: tuple[Record, ...]

    @property
    def sweep(self) -> str:
        return self.records[0].sweep

    @property
    def parameters(self) -> dict[str, Any]:
        return self.records[0].parameters

    @property
    def variant(self) -> str:
        return self.records[0].variant

    @property
    def settings(self) -> dict[str, Any]:
        return self.records[0].settings

    @property
    def plan(self) -> dict[str, Any] | None:
        return self.records[0].plan

    @property
    def status(self) -> str:
        """The worst of its runs' outcomes."""
        seen = {record.status for record in self.records}
        return WRONG if WRONG in seen else min(seen - {OK}, default=OK)

    def values(self, metric: str) -> list[Any]:
        """A field of Record, or a key of its `extra`. A cell that went wrong has no values."""
        found = [
            getattr(record, metric) if metric in FIELDS else record.extra.get(metric)
            for record in self.records
        ]
        return [value for value in found if value is not None] if self.status == OK else []

    def interval(self, metric: str = "seconds") -> Interval | None:
        return Interval.of(values) if (values := self.values(metric)) else None

    def mean(self, metric: str = "seconds") -> float | None:
        return interval.mean if (interval := self.interval(metric)) else None

    def median(self, metric: str = "seconds") -> float | None:
        return statistics.median(values) if (values := self.values(metric)) else None


@dataclass(frozen=True)
class Results:
    """Cells, in the order in which they first ran."""

    cells: tuple[Cell, ...]

    @classmethod
    def of(cls, records: Iterable[Record]) -> "Results":
        return cls(tuple(Cell(tuple(runs)) for runs in _grouped(records, lambda run: run.cell)))

    def __iter__(self) -> Iterator[Cell]:
        return iter(self.cells)

    def __add__(self, other: "Results") -> "Results":
        return Results(self.cells + other.cells)

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def records(self) -> list[Record]:
        return [record for cell in self for record in cell.records]

    @property
    def variants(self) -> list[str]:
        return list(dict.fromkeys(cell.variant for cell in self))

    @property
    def parameters(self) -> dict[str, Any]:
        """The parameters that are the same in every cell."""
        first = self.cells[0].parameters if self.cells else {}
        return {
            name: value
            for name, value in first.items()
            if all(cell.parameters.get(name) == value for cell in self)
        }

    @property
    def varied(self) -> list[str]:
        """The names of the other parameters."""
        fixed = self.parameters
        names = dict.fromkeys(name for cell in self for name in cell.parameters)
        return [name for name in names if name not in fixed]

    def where(self, test: Callable[[Cell], Any] = bool, /, **wanted: Any) -> "Results":
        """The cells that pass `test` and have this sweep, variant, parameter or setting."""

        def matches(cell: Cell) -> bool:
            facts = cell.settings | cell.parameters | {"sweep": cell.sweep, "variant": cell.variant}
            return all(facts.get(name) == value for name, value in wanted.items())

        return Results(tuple(cell for cell in self if matches(cell) and test(cell)))

    def one(self, **wanted: Any) -> Cell | None:
        return next(iter(self.where(**wanted)), None)

    def split(self, key: Callable[[Cell], Any]) -> list["Results"]:
        groups = _grouped(self, lambda cell: json.dumps(key(cell), sort_keys=True))
        return [Results(tuple(group)) for group in groups]

    def sweeps(self) -> dict[str, "Results"]:
        return {part.cells[0].sweep: part for part in self.split(lambda cell: cell.sweep)}

    def cases(self, apart_from: str | None = None) -> list["Results"]:
        """The cells of each case, or of each set of cases that differ in one parameter only."""
        return self.split(lambda cell: [cell.sweep, cell.parameters | {apart_from or "": None}])

    def renamed(self, name: Callable[[Cell], str]) -> "Results":
        """The same cells, with other names for their variants."""
        return Results.of(replace(run, variant=name(cell)) for cell in self for run in cell.records)

    def ranked(self, metric: str = "seconds") -> list[Cell]:
        """The cells that have this metric, from least to most."""
        measured = self.where(lambda cell: cell.values(metric))
        return sorted(measured, key=lambda cell: cell.mean(metric) or 0)


def _grouped(items: Iterable[T], key: Callable[[T], str]) -> Iterable[list[T]]:
    groups: dict[str, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups.values()
