"""A cell is the repeats of one variant on one case. These are their statistics."""

import json
import statistics
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from reports.records import FIELDS, OK, WRONG, Record

T = TypeVar("T")

_BUSY_SHARE, _CLOCK_ERROR = 0.3, 0.04
"""Processor time is counted in ticks, so a short run may be charged a few that were not used."""


def disturbed(*runs: Record) -> bool:
    """Whether other programs took a good part of a core from these runs."""
    taken = sum(run.contended_seconds or 0 for run in runs)
    return taken > _BUSY_SHARE * sum(run.seconds or 0 for run in runs) + _CLOCK_ERROR


@dataclass(frozen=True)
class Spread:
    """The median of `count` runs, with the least and the most."""

    median: float
    low: float
    high: float
    count: int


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

    @cached_property
    def status(self) -> str:
        """The worst of its runs' outcomes."""
        seen = {record.status for record in self.records}
        return WRONG if WRONG in seen else min(seen - {OK}, default=OK)

    @cached_property
    def quiet(self) -> "Cell":
        """Without the runs that other programs disturbed, unless they disturbed them all."""
        kept = tuple(run for run in self.records if not disturbed(run))
        return Cell(kept) if kept and self.status == OK else self

    def values(self, metric: str) -> list[Any]:
        """A field of Record, or a key of its `extra`. A cell that went wrong has no values."""
        found = [
            getattr(record, metric) if metric in FIELDS else record.extra.get(metric)
            for record in self.records
        ]
        return [value for value in found if value is not None] if self.status == OK else []

    def spread(self, metric: str = "seconds") -> Spread | None:
        if not (values := self.quiet.values(metric)):
            return None
        return Spread(statistics.median(values), min(values), max(values), len(values))

    def median(self, metric: str = "seconds") -> float | None:
        return found.median if (found := self.spread(metric)) else None

    def mean(self, metric: str = "seconds") -> float | None:
        """Geometric, since noise multiplies a time, unless a value is zero."""
        if not (values := self.quiet.values(metric)) or len(set(values)) == 1:
            return values[0] if values else None
        return (statistics.geometric_mean if min(values) > 0 else statistics.fmean)(values)

    @cached_property
    def phases(self) -> dict[str, float]:
        """Each phase's usual share of a run, as seconds that add up to the median time."""
        runs = [run for run in self.quiet.records if run.phases and run.seconds]
        if not runs or not (seconds := self.median()):
            return {}
        names = dict.fromkeys(name for run in runs for name in run.phases)
        usual = {name: statistics.median(run.phases.get(name, 0) for run in runs) for name in names}
        total = sum(usual.values()) or 1
        return {name: seconds * part / total for name, part in usual.items()}


@dataclass(frozen=True)
class Results:
    """Cells, in the order of their grid. The first records kept it by running in that order."""

    cells: tuple[Cell, ...]

    @classmethod
    def of(cls, records: Iterable[Record]) -> "Results":
        cells = sorted(_grouped(records, lambda run: run.cell), key=lambda runs: runs[-1].position)
        return cls(tuple(Cell(tuple(runs)) for runs in cells))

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

    def among(self, variants: Iterable[str]) -> "Results":
        names = set(variants)
        return self.where(lambda cell: cell.variant in names)

    def beside(self, cell: Cell) -> "Results":
        """The cells of this one's case."""
        return self.where(lambda other: other.parameters == cell.parameters, sweep=cell.sweep)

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
        return sorted(measured, key=lambda cell: cell.median(metric) or 0)


def _grouped(items: Iterable[T], key: Callable[[T], str]) -> Iterable[list[T]]:
    groups: dict[str, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups.values()
