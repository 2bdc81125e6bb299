"""Rows that are gathered late: joins pass row numbers on, and a column is fetched when used."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Protocol

import numpy as np
import polars as pl

from dxjoin.kernels.frames import assemble
from dxjoin.kernels.gather import counting, gather, take, true_positions

Encoded = tuple[pl.Series, np.ndarray | None]
"""Values, and each row's position among them, or None if they are the rows themselves."""
EntryTest = Callable[[pl.Series], np.ndarray | None]
"""Flags the values that pass, or declines. It may be given values that no row has."""


class Late(Protocol):
    """A column that has not been read yet."""

    def encoded(self, numbers: np.ndarray | None) -> Encoded: ...

    def matching(self, test: EntryTest) -> np.ndarray | None:
        """The rows that pass, if they can be found faster than by reading them all."""


Columns = Mapping[str, pl.Series | Late]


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
    def named(cls, name: str, values: pl.Series) -> "Rows":
        return cls([({name: values}, None)], len(values))

    @classmethod
    def nulls(cls, dtypes: Mapping[str, pl.DataType], height: int) -> "Rows":
        return cls.of(pl.DataFrame(schema=dtypes).clear(1)).take(np.zeros(height, np.uint32))

    @property
    def numbers(self) -> np.ndarray:
        """Which of its first columns' rows these are."""
        numbers = self._groups[0][1]
        return counting(self.height) if numbers is None else numbers

    def _group_of(self, name: str) -> tuple[Columns, np.ndarray | None]:
        return next(group for group in self._groups if name in group[0])

    def encoded(self, name: str) -> Encoded:
        """The column without gathering it. Work on its values may then serve many rows."""
        columns, numbers = self._group_of(name)
        column = columns[name]
        if isinstance(column, pl.Series):
            return column, numbers
        return (self._gathered[name], None) if name in self._gathered else column.encoded(numbers)

    def column(self, name: str) -> pl.Series:
        if name not in self._gathered:
            self._gathered[name] = gather(*self.encoded(name)).alias(name)
        return self._gathered[name]

    def frame(self, names: Iterable[str]) -> pl.DataFrame:
        return assemble({name: self.column(name) for name in names}, self.height)

    def read(self, names: Iterable[str]) -> "Rows":
        """These columns, read from their files now, while the rows are in the files' order."""
        groups: dict[int, tuple[dict[str, pl.Series], np.ndarray | None]] = {}
        for name in names:
            values, codes = self.encoded(name)
            groups.setdefault(id(codes), ({}, codes))[0][name] = values
        return Rows(list(groups.values()), self.height)

    def distinct(self, names: Sequence[str]) -> tuple["Rows", np.ndarray | None]:
        """Fewer rows that have all these columns' values, and each row's position among them.

        They are a dictionary's entries, or a small table's rows. If there are none, it is these.
        """
        read = self.read(names)
        if len(read._groups) == 1:
            columns, codes = read._groups[0]
            count = len(read.encoded(names[0])[0])
            if codes is not None and 2 * count <= self.height:
                return Rows([(columns, None)], count), codes
        return read, None

    def take(self, numbers: np.ndarray | None) -> "Rows":
        if numbers is None:
            return self
        composed: dict[int, np.ndarray] = {id(None): numbers}
        for _, own in self._groups:
            if own is not None and id(own) not in composed:
                composed[id(own)] = take(own, numbers)
        return Rows([(columns, composed[id(own)]) for columns, own in self._groups], len(numbers))

    def where(self, keep: np.ndarray) -> "Rows":
        numbers = true_positions(keep)
        return self if len(numbers) == self.height else self.take(numbers)

    def matching(self, name: str, test: EntryTest) -> "Rows | None":
        """The rows whose value passes, if the column is unread and can tell that from its pages."""
        columns, numbers = self._group_of(name)
        if numbers is not None or isinstance(column := columns[name], pl.Series):
            return None
        if (found := column.matching(test)) is None:
            return None
        return self if len(found) == self.height else self.take(found)

    def slice(self, start: int, stop: int) -> "Rows":
        stop = min(stop, self.height)
        if start == 0 and stop == self.height:
            return self
        groups: list[tuple[Columns, np.ndarray | None]] = []
        for columns, own in self._groups:
            ready = {
                n: c.slice(start, stop - start)
                for n, c in columns.items()
                if own is None and isinstance(c, pl.Series)
            }
            if len(ready) == len(columns):
                groups.append((ready, None))
            else:
                groups.append((columns, (counting(stop) if own is None else own)[start:stop]))
        return Rows(groups, stop - start)

    def beside(self, other: "Rows") -> "Rows":
        both = Rows([*self._groups, *other._groups], self.height)
        both._gathered = self._gathered | other._gathered
        return both

    def only(self, names: Collection[str]) -> "Rows":
        groups = [
            (kept, own)
            for columns, own in self._groups
            if (kept := {name: column for name, column in columns.items() if name in names})
        ]
        rows = Rows(groups, self.height)
        rows._gathered = {name: s for name, s in self._gathered.items() if name in names}
        return rows

    def renamed(self, sources: Mapping[str, str]) -> "Rows":
        """The columns that `sources` maps new names to, under those names."""
        groups = [
            (kept, own)
            for columns, own in self._groups
            if (kept := {new: columns[old] for new, old in sources.items() if old in columns})
        ]
        return Rows(groups, self.height)
