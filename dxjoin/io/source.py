"""What the engine asks of an input and of an output.

A partition is a Polars frame whose columns have the dtypes that `types.storage` gives.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, cast

import numpy as np
import polars as pl
import pyarrow as pa

from dxjoin.expr.tree import Expr, columns_of, substitute
from dxjoin.io.memo import Memo
from dxjoin.kernels.rows import Rows

TaskMap = Callable[[str, Callable[[Any], Any], Sequence[Any]], list[Any]]
"""Runs `function(item)` for each item as Dask tasks with the given name."""

Meter = Callable[[int], object]
"""Is told how many bytes were read, each time that some are."""


def unmetered(size: int) -> None:
    pass


@dataclass(frozen=True)
class KeyRanges:
    """Sorted, disjoint, inclusive ranges that hold every wanted value, as `pruning.ordinal`s."""

    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class Selection:
    """What to read. Rows that fail `predicate` are dropped; `ranges` only lets a reader skip."""

    columns: Mapping[str, str]
    """Column id -> name in the source. It includes every column that the predicate reads."""
    predicate: Expr | None = None
    ranges: tuple[tuple[str, KeyRanges], ...] = ()
    """Pairs of a column id and the ranges outside which its rows are not wanted."""
    memo: Memo | None = None
    again: frozenset[str] = frozenset()
    """The names that will be read once more, which a reader may keep in the memo until then."""

    @cached_property
    def test(self) -> Expr | None:
        """The predicate by the source's names, which is equal for two scans that test alike."""
        own = columns_of(self.predicate)
        named = {column: replace(column, id=self.columns[column.id]) for column in own}
        return self.predicate and substitute(self.predicate, named)

    def to_be_reread(self) -> "Selection":
        return replace(self, again=self.again.union(self.columns.values()))


class Split(Protocol):
    """One task's share of a source. It is small when pickled, unless the source is a frame."""

    @property
    def rows(self) -> int:
        """Rows before the predicate."""

    @property
    def bytes(self) -> int:
        """Stored bytes of the selected columns."""

    def read(self, selection: Selection) -> Iterator[pl.DataFrame]:
        """The selected rows, a bounded batch at a time, with the column ids as names."""


class LateSplit(Protocol):
    def read_late(self, selection: Selection, meter: Meter = unmetered) -> Iterator[Rows]:
        """Like `read`, but a column is decoded only when, and where, it is used."""


def late_rows(split: Split, selection: Selection, meter: Meter = unmetered) -> Iterator[Rows]:
    # Not isinstance, which takes a protocol's every attribute to answer.
    if hasattr(split, "read_late"):
        return cast(LateSplit, split).read_late(selection, meter)
    meter(split.bytes)
    return map(Rows.of, split.read(selection))


class Source(Protocol):
    """A table. Its schema is known once it is open."""

    @property
    def name(self) -> str: ...

    @property
    def kind(self) -> str:
        """One of parquet, csv (parsed on each read), frame (in this process's memory), dask."""

    @property
    def schema(self) -> pa.Schema: ...

    @property
    def paths(self) -> Sequence[str]:
        """The files that it reads, which no output may replace."""

    def current(self) -> "Source":
        """This source as it is now: called when a run starts, as files may have been replaced."""

    def rows(self, selection: Selection | None = None) -> int:
        """All rows, or those of the blocks that the selection does not rule out."""

    def blocks(self) -> int:
        """Row groups, or their like."""

    def width(self, name: str) -> float:
        """About how many bytes a value of this column takes in a partition."""

    def bounds(self, name: str) -> tuple[int, int] | None:
        """The least and greatest value of an integer column, if known without reading it."""

    def splits(self, selection: Selection, rows: int) -> Sequence[Split]:
        """Splits of about `rows` rows each, without the blocks that the selection rules out."""

    def sample(self, selection: Selection, rows: int, seed: int) -> Sequence[Split]:
        """Splits that hold about `rows` rows in all: runs of rows at random places, spread over
        the blocks that the selection does not rule out.
        """


def is_remote(source: Source) -> bool:
    return any("://" in path for path in source.paths[:1])


@dataclass(frozen=True)
class Written:
    """What one task wrote."""

    files: tuple[str, ...]
    bytes: int


Writer = Callable[[Iterator[Rows], Sequence[str]], Written]
"""Writes these columns of one partition's batches. It may be called twice for a partition."""


class Sink(Protocol):
    """An output that appears whole or not at all."""

    def begin(self) -> Writer:
        """Make a staging place, and return a picklable writer to it."""

    def commit(self, written: Sequence[Written]) -> None:
        """Publish exactly these files, which are in partition order."""

    def abort(self) -> None:
        """Remove whatever is staged."""
