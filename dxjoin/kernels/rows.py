"""Rows that are gathered late: joins pass row numbers on, and a column is fetched when used."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import polars as pl
import pyarrow as pa
from numba import boolean, int64, uint32

from dxjoin.kernels.compiled import AHEAD, kernel, reads, writes
from dxjoin.kernels.memory import empty, load32, load64, move, store32, store64, touch

Encoded = tuple[pl.Series, np.ndarray | None]
"""Values, and each row's position among them, or None if they are the rows themselves."""


class Late(Protocol):
    """A column that has not been read yet."""

    def encoded(self, numbers: np.ndarray | None) -> Encoded: ...


Columns = Mapping[str, pl.Series | Late]

_FIXED_TYPES = {pl.Int32(), pl.Int64(), pl.UInt32(), pl.UInt64(), pl.Float32(), pl.Float64()}
FEW_ROWS = 8192
"""Below this, a library call costs less than preparing for a kernel."""
_CACHED_BYTES = 2**19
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
        return Rows(
            [({n: values}, codes) for n in names for values, codes in [self.encoded(n)]],
            self.height,
        )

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
    dtype = series.dtype
    fixed = dtype in _FIXED_TYPES or dtype.is_temporal() or dtype.is_decimal()
    if len(numbers) < FEW_ROWS or not fixed or series.n_chunks() > 1 or series.has_nulls():
        return series.gather(pl.Series(numbers))
    array = series.to_arrow()
    width = array.type.byte_width
    values = take(
        np.frombuffer(array.buffers()[1], f"V{width}", len(array), width * array.offset), numbers
    )
    buffers = [None, pa.py_buffer(values.view(np.uint8))]
    return pl.Series(series.name, pa.Array.from_buffers(array.type, len(numbers), buffers))


def flags_of(series: pl.Series) -> np.ndarray:
    """A Boolean column with no nulls, unpacked twenty times as fast as by `to_numpy`."""
    if len(series) < FEW_ROWS:
        return series.to_numpy()
    array = series.to_arrow()
    bits = np.unpackbits(np.frombuffer(array.buffers()[1], np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(np.bool_)


def not_null(series: pl.Series) -> np.ndarray:
    return flags_of(series.is_not_null())


def take(values: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """values[numbers], for contiguous values of 1, 4, 8 or 16 bytes. The numbers are trusted."""
    out = empty(len(numbers), values.dtype)
    far = values.nbytes > _CACHED_BYTES
    _take(values.ctypes.data, values.itemsize, numbers, out.ctypes.data, far)
    return out


def true_positions(flags: np.ndarray) -> np.ndarray:
    out = empty(len(flags) + 1, np.uint32)
    return out[: _true_positions(flags, out)]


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


@kernel(reads(boolean), writes(uint32))
def _true_positions(flags: Any, out: Any) -> int:
    count, at = 0, np.int64(flags.ctypes.data)
    for start in range(0, len(flags), 16):
        whole = start + 16 <= len(flags)
        if whole and load64(at + start) | load64(at + start + 8) == 0:
            continue
        for i in range(start, start + 16 if whole else len(flags)):
            out[np.uint64(count)] = i
            count += flags[np.uint64(i)]
    return count
