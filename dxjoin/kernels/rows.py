"""Rows that are gathered late: joins pass row numbers on, and a column is fetched when used."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import polars as pl
from numba import boolean, int64, uint32

from dxjoin.kernels.buffers import arrow_of, bits_of, series_of, slots_of
from dxjoin.kernels.compiled import AHEAD, kernel, reads
from dxjoin.kernels.memory import count_ones, empty, load32, load64, move, store32, store64, touch

Encoded = tuple[pl.Series, np.ndarray | None]
"""Values, and each row's position among them, or None if they are the rows themselves."""


class Late(Protocol):
    """A column that has not been read yet."""

    def encoded(self, numbers: np.ndarray | None) -> Encoded: ...


Columns = Mapping[str, pl.Series | Late]

_SLOTTED_TYPES = (pl.Int64, pl.String, pl.Float64, pl.Int32, pl.Float32, pl.UInt32, pl.UInt64)
FEW_ROWS = 8192
"""Below this, a library call costs less than preparing for a kernel."""
_CACHED_BYTES = 2**19
_POSITIONS = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, axis=1, kind="stable").astype(
    np.uint32
)
"""For each byte, the positions of its ones, and then of the rest."""
_counting = np.arange(0, dtype=np.uint32)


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
        return cls.of(pl.DataFrame(schema=dtypes).clear(1)).take(np.zeros(height, np.uint32))

    def encoded(self, name: str) -> Encoded:
        """The column without gathering it. Work on its values may then serve many rows."""
        columns, numbers = next(group for group in self._groups if name in group[0])
        column = columns[name]
        if isinstance(column, pl.Series):
            return column, numbers
        return (self._gathered[name], None) if name in self._gathered else column.encoded(numbers)

    def column(self, name: str) -> pl.Series:
        if name not in self._gathered:
            self._gathered[name] = gather(*self.encoded(name)).alias(name)
        return self._gathered[name]

    def frame(self, names: Iterable[str]) -> pl.DataFrame:
        columns = [self.column(name) for name in names]
        return pl.DataFrame(columns) if columns else pl.DataFrame(height=self.height)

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


def gather(series: pl.Series, numbers: np.ndarray | None) -> pl.Series:
    if numbers is None:
        return series
    dtype, nulls = series.dtype, series.has_nulls()
    slotted = dtype in _SLOTTED_TYPES or dtype.is_temporal() or dtype.is_decimal()
    # The null flags are unpacked whole, which a few rows would not repay.
    few = len(numbers) < max(FEW_ROWS, len(series) // 32 * nulls)
    if few or not slotted or series.n_chunks() > 1:
        return series[pl.Series(numbers)]
    array = arrow_of(series)
    valid = take(bits_of(array, 0), numbers) if nulls else None
    return series_of(array.type, take(slots_of(array), numbers), valid, array.buffers()[2:])


def flags_of(series: pl.Series) -> np.ndarray:
    """A Boolean column with no nulls, unpacked twenty times as fast as by `to_numpy`."""
    return series.to_numpy() if len(series) < FEW_ROWS else bits_of(series.to_arrow(), 1)


def not_null(series: pl.Series) -> np.ndarray:
    return flags_of(series.is_not_null())


def take(values: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """values[numbers], for contiguous values of 1, 4, 8 or 16 bytes. The numbers are trusted."""
    out = empty(len(numbers), values.dtype)
    far = values.nbytes > _CACHED_BYTES
    _take(values.ctypes.data, values.itemsize, numbers, out.ctypes.data, far)
    return out


def true_positions(flags: np.ndarray) -> np.ndarray:
    out = empty(len(flags) + 8, np.uint32)
    return out[: _true_positions(flags, _POSITIONS.ctypes.data, out.ctypes.data)]


def extent(numbers: np.ndarray) -> tuple[int, int, int]:
    """The least and greatest of some row numbers, and their least step, which is at most 1."""
    least, greatest, step = _extent(numbers)
    return least, greatest, step


def counting(count: int) -> np.ndarray:
    """0, 1, 2, ..., shared by all callers."""
    global _counting
    if len(numbers := _counting) < count:
        numbers = _counting = np.arange(count, dtype=np.uint32)
    return numbers[:count]


@kernel(int64, int64, reads(uint32), int64, boolean)
def _take(values: int, width: int, numbers: Any, out: int, far: bool) -> None:
    last = len(numbers) - 1
    if width == 4 and not far:
        for i in range(len(numbers)):
            store32(out + 4 * i, load32(values + 4 * numbers[i]))
    elif width == 8 and not far:
        for i in range(len(numbers)):
            store64(out + 8 * i, load64(values + 8 * numbers[i]))
    elif width == 1:
        for i in range(len(numbers)):
            move(out + i, values + numbers[i], 1)
    else:
        for i in range(len(numbers)):
            touch(values + width * numbers[np.uint64(min(i + 2 * AHEAD, last))])
            if width == 4:
                store32(out + 4 * i, load32(values + 4 * numbers[i]))
            elif width == 8:
                store64(out + 8 * i, load64(values + 8 * numbers[i]))
            else:
                move(out + 16 * i, values + 16 * numbers[i], 16)


@kernel(reads(boolean), int64, int64)
def _true_positions(flags: Any, positions: int, out: int) -> int:
    """Eight flags make a byte, whose positions are stored whether it has any or not."""
    at, to, whole = np.int64(flags.ctypes.data), out, len(flags) & ~7
    for start in range(0, whole, 8):
        ones = load64(at + start) & 0x0101010101010101
        byte = np.int64(np.uint64(ones) * np.uint64(0x0102040810204080) >> np.uint64(56))
        for pair in range(0, 32, 8):
            store64(to + pair, load64(positions + 32 * byte + pair) + (start | start << 32))
        to += 4 * count_ones(ones)
    for i in range(whole, len(flags)):
        store32(to, i)
        to += 4 * flags[i]
    return to - out >> 2


@kernel(reads(uint32))
def _extent(numbers: Any) -> Any:
    least, greatest, step = np.uint32(2**32 - 1), np.uint32(0), np.int32(1)
    for i in range(len(numbers)):
        least, greatest = min(least, numbers[i]), max(greatest, numbers[i])
    for i in range(1, len(numbers)):
        step = min(step, np.int32(numbers[np.uint64(i)] - numbers[np.uint64(i - 1)]))
    return least, greatest, step
