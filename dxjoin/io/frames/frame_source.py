"""A table in this process's memory: a pandas, Arrow or Polars frame."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import polars as pl
import pyarrow as pa

from dxjoin import types
from dxjoin.errors import InputError
from dxjoin.io import partition, schemas, spans
from dxjoin.io.files import explained
from dxjoin.io.source import Selection, Source, Split
from dxjoin.io.spans import Batch, Span
from dxjoin.kernels.frames import assemble

Values: TypeAlias = pl.Series | pa.Array | pa.ChunkedArray
"""A column: a Series that is in its storage already, or Arrow data that a task converts."""

_BLOCK_ROWS = 2**17
_MEASURED_ROWS = 1024


@dataclass(frozen=True)
class FrameSplit:
    batches: Sequence[tuple[int, Mapping[str, Values]]]
    schema: pa.Schema
    rows: int
    bytes: int

    def read(self, selection: Selection) -> Iterator[pl.DataFrame]:
        for height, columns in self.batches:
            yield to_partition(columns, height, self.schema, selection)

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickled Arrow slice carries the whole of its parent. A Series does not.
        batches = [
            (height, {name: _series(x, self.schema.field(name)) for name, x in columns.items()})
            for height, columns in self.batches
        ]
        return FrameSplit, (batches, self.schema, self.rows, self.bytes)


@dataclass(frozen=True, eq=False)
class FrameSource:
    name: str
    schema: pa.Schema
    columns: Mapping[str, Values]
    height: int
    paths: Sequence[str] = ()
    refresh: Callable[[Source], Source] | None = None
    owner: object = None
    """A pandas frame that shares the columns' memory, so that the user's edits copy it first."""
    kind: str = "frame"

    def current(self) -> Source:
        return self.refresh(self) if self.refresh else self

    def rows(self, selection: Selection | None = None) -> int:
        return self.height

    def blocks(self) -> int:
        return -(-self.height // _BLOCK_ROWS)

    def width(self, name: str) -> float:
        field, values = self.schema.field(name), self.columns[name]
        if fixed := partition.fixed_width(field.type):
            return fixed
        if isinstance(values, pl.Series):
            return partition.measured_width(values)
        head = partition.measured_width(_series(values.slice(0, _MEASURED_ROWS), field))
        return max(head, values.nbytes / max(self.height, 1))

    def bounds(self, name: str) -> tuple[int, int] | None:
        field = self.schema.field(name)
        if not types.is_integer(field.type):
            return None
        values = _series(self.columns[name], field)
        low: Any = values.min()
        high: Any = values.max()
        return None if low is None else (low, high)

    def splits(self, selection: Selection, rows: int) -> Sequence[Split]:
        return self._splits(spans.pack([Span(0, 0, self.height)], rows), selection)

    def sample(self, selection: Selection, rows: int, seed: int) -> Sequence[Split]:
        return self._splits(
            spans.sample([Span(0, 0, self.height)], rows, seed, cheap=True), selection
        )

    def _splits(self, plans: Sequence[Sequence[Batch]], selection: Selection) -> list[Split]:
        names = list(dict.fromkeys(selection.columns.values()))
        schema = pa.schema(map(self.schema.field, names))
        row_bytes = sum(map(self.width, names))
        splits: list[Split] = []
        for plan in plans:
            batches = [
                (
                    span.rows,
                    {name: self.columns[name].slice(span.start, span.rows) for name in names},
                )
                for (span,) in plan
            ]
            rows = sum(height for height, _ in batches)
            splits.append(FrameSplit(batches, schema, rows, round(rows * row_bytes)))
        return splits


def to_partition(
    columns: Mapping[str, Values], height: int, schema: pa.Schema, selection: Selection
) -> pl.DataFrame:
    series = {id: _series(columns[n], schema.field(n)) for id, n in selection.columns.items()}
    return partition.keep(assemble(series, height), selection.predicate)


def _series(values: Values, field: pa.Field) -> pl.Series:
    return values if isinstance(values, pl.Series) else schemas.conform(values, field, "the frame")


def open_frame(data: Any, name: str, overrides: schemas.Overrides) -> FrameSource:
    pandas = sys.modules.get("pandas")
    owner = None
    columns: list[tuple[str, Values]]
    if pandas and isinstance(data, pandas.DataFrame | pandas.Series):
        owner = pandas.DataFrame(data).copy(deep=False)
        columns, height = pandas_columns(owner), len(owner)
    elif isinstance(data, pl.DataFrame | pl.LazyFrame):
        with explained(InputError, "Cannot compute the Polars frame"):
            frame = data.collect() if isinstance(data, pl.LazyFrame) else data
        columns, height = [(series.name, _from_polars(series)) for series in frame], frame.height
    elif isinstance(data, Mapping) or hasattr(data, "__arrow_c_stream__"):
        with explained(InputError, f"Cannot read the {type(data).__name__} as a table"):
            table = data if isinstance(data, pa.Table) else pa.table(data)
        columns, height = list(zip(table.column_names, table.columns, strict=True)), len(table)
    else:
        raise InputError(
            f"Cannot scan a value of type {type(data).__name__}. Give a path, a list of paths, "
            "or a Dask, pandas, Arrow or Polars frame."
        )
    own = pa.schema((label, _type_of(values)) for label, values in columns)
    source = FrameSource(
        name, schemas.union([("The frame", own)], overrides), dict(columns), height
    )
    recast = {
        label: values.to_arrow()
        for label, values in columns
        if isinstance(values, pl.Series)
        and values.dtype != types.storage(source.schema.field(label).type)
    }
    return replace(source, columns={**source.columns, **recast}, owner=owner)


def _type_of(values: Values) -> pa.DataType:
    if (ordered := types.Ordered.of(values)) is not None:
        return ordered
    return values.clear().to_arrow().type if isinstance(values, pl.Series) else values.type


def _from_polars(series: pl.Series) -> Values:
    if series.dtype == pl.Object:
        raise InputError(f"Column {series.name!r} holds Python objects. Cast or drop it.")
    if series.dtype in (pl.Int128, pl.UInt128):
        with explained(InputError, f"Column {series.name!r} has more than 38 digits"):
            return series.cast(pl.Decimal(types.MAX_DIGITS, 0))
    return series


def pandas_columns(frame: Any, wanted: Collection[str] | None = None) -> list[tuple[str, Values]]:
    """A pandas frame's named index levels and columns, as Arrow data in which NaN is null."""
    labels = [str(label) for label in frame.columns]
    levels = [
        (str(label), frame.index.get_level_values(position))
        for position, label in enumerate(frame.index.names)
        if label is not None and str(label) not in labels
    ]
    columns = [(label, values) for label, (_, values) in zip(labels, frame.items(), strict=True)]
    return [
        (label, _from_pandas(label, values))
        for label, values in levels + columns
        if wanted is None or label in wanted
    ]


def _from_pandas(label: str, values: Any) -> Values:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError) as error:
        raise InputError(
            f"Column {label!r} has no one Arrow type: {str(error).splitlines()[0]}. "
            "Convert it first, as with .astype('str')."
        ) from None
