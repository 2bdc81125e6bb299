"""Rows that are gathered late: joins pass row numbers on, and a column is fetched when used."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numba import boolean, uint32

from dxjoin.kernels.compiled import kernel, reads, writes

Columns = Mapping[str, pl.Series]


class Rows:
    """Groups of columns, each with the numbers of its wanted rows, or None for all of them."""

    __slots__ = ("_gathered", "_groups", "height")

    def __init__(self, groups: Sequence[tuple[Columns, np.ndarray | None]], height: int) -> None:
        self._groups = groups
        self._gathered: dict[str, pl.Series] = {}
        self.height = height

    @classmethod
    def of(cls, frame: pl.DataFrame) -> "Rows":
        return cls([({series.name: series for series in frame.get_columns()}, None)], frame.height)

    @classmethod
    def nulls(cls, dtypes: Mapping[str, pl.DataType], height: int) -> "Rows":
        return cls.of(pl.DataFrame(schema=dtypes).clear(height)) if dtypes else cls([], height)

    def column(self, name: str) -> pl.Series:
        if name not in self._gathered:
            columns, numbers = next(group for group in self._groups if name in group[0])
            series = columns[name]
            self._gathered[name] = series if numbers is None else gather(series, numbers)
        return self._gathered[name]

    def frame(self, names: Iterable[str]) -> pl.DataFrame:
        columns = [self.column(name) for name in names]
        return pl.DataFrame(columns) if columns else pl.DataFrame(height=self.height)

    def take(self, numbers: np.ndarray | None) -> "Rows":
        if numbers is None:
            return self
        groups = [
            (columns, numbers if own is None else take(own, numbers))
            for columns, own in self._groups
        ]
        return Rows(groups, len(numbers))

    def where(self, keep: np.ndarray) -> "Rows":
        numbers = true_positions(keep)
        return self if len(numbers) == self.height else self.take(numbers)

    def slice(self, start: int, stop: int) -> "Rows":
        stop = min(stop, self.height)
        if start == 0 and stop == self.height:
            return self
        groups = [
            ({name: series.slice(start, stop - start) for name, series in columns.items()}, None)
            if own is None
            else (columns, own[start:stop])
            for columns, own in self._groups
        ]
        return Rows(groups, stop - start)

    def beside(self, other: "Rows") -> "Rows":
        both = Rows([*self._groups, *other._groups], self.height)
        both._gathered = self._gathered | other._gathered
        return both

    def only(self, names: Collection[str]) -> "Rows":
        groups = [
            (kept, own)
            for columns, own in self._groups
            if (kept := {name: series for name, series in columns.items() if name in names})
        ]
        rows = Rows(groups, self.height)
        rows._gathered = {name: s for name, s in self._gathered.items() if name in names}
        return rows

    def renamed(self, sources: Mapping[str, str]) -> "Rows":
        """The columns that `sources` maps new names to, under those names."""
        groups = [
            (kept, own)
            for columns, own in self._groups
            if (kept := {n: columns[o].alias(n) for n, o in sources.items() if o in columns})
        ]
        return Rows(groups, self.height)


def gather(series: pl.Series, numbers: np.ndarray) -> pl.Series:
    return series.gather(pl.Series(numbers))


def take(values: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    out = np.empty(len(numbers), np.uint32)
    _take(values, numbers, out)
    return out


def true_positions(flags: np.ndarray) -> np.ndarray:
    out = np.empty(len(flags), np.uint32)
    return out[: _true_positions(flags, out)]


@kernel(reads(uint32), reads(uint32), writes(uint32))
def _take(values: Any, numbers: Any, out: Any) -> None:
    for i in range(len(numbers)):
        out[i] = values[numbers[i]]


@kernel(reads(boolean), writes(uint32))
def _true_positions(flags: Any, out: Any) -> int:
    count = 0
    for i in range(len(flags)):
        out[np.uint64(count)] = i
        count += flags[i]
    return count
