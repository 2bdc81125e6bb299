"""The frames that a plan starts from, and the best way to read the fields that it needs of each.

Parquet is read from its files and a pandas frame from its memory. Anything else is computed by
Dask, which is also the way for a column that the engine would not read as Dask does.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from dask.dataframe.dask_expr import new_collection
from pandas.api.types import union_categoricals

from dxjoin import io
from dxjoin.dataframe import encoding, internals
from dxjoin.dataframe.columns.value import Gap, Later, Value, has_gaps
from dxjoin.dataframe.frame import AlignedRows, Arrangement, Frame, OrderKey
from dxjoin.dataframe.internals import DaskExpr
from dxjoin.dataframe.parquet_input import ParquetInput, open_parquet
from dxjoin.errors import InputError
from dxjoin.execution import map_tasks
from dxjoin.expr import call
from dxjoin.expr.tree import Column
from dxjoin.io.frames.dask_source import DaskSource, paths_read
from dxjoin.io.frames.frame_source import to_partition
from dxjoin.io.source import Selection, Source
from dxjoin.plan.logical import Filter, Node, Scan

Resolve = Callable[[DaskExpr, list[Any] | None], DaskExpr]
"""Gives what Dask should compute for an expression, or for these of its columns."""

_ARRANGING = (*internals.SORTS, "shuffle.ShuffleBase", "reductions.NLargest")


class Misdeclared(InputError):
    """A partition's dtypes are not those in Dask's meta. Its args say whose, and what they are."""

    def __str__(self) -> str:
        found = ", ".join(map(str, self.args[1].values()))
        return f"A Dask frame has columns of {found} that its meta declares otherwise. Give meta=."


@dataclass(frozen=True, eq=False)
class InputField:
    """One way to bring a column or an index level into the engine."""

    position: int
    dtype: Any
    """What it is converted to; None for bytes that are equal just when the values are."""
    categories: Later | None = None

    def settled(self) -> "InputField":
        return (
            self if self.categories is None else InputField(self.position, self.categories.answer)
        )


class Input:
    """It stands in for the source of a `Scan` until it is known which fields are needed."""

    def __init__(self, expr: DaskExpr, resolve: Resolve, number: int) -> None:
        self.expr, self._resolve, self._number = expr, resolve, number
        self.meta = expr._meta
        self.width = len(self.meta.columns) if self.meta.ndim == 2 else 1
        self.dtypes = encoding.dtypes(self.meta)
        own = self.meta.columns if self.meta.ndim == 2 else [self.meta.name]
        self.labels = [*own, *self.meta.index.names]
        self.in_memory = internals.kind(expr) == "io.io.FromPandas" and not expr._filtered
        self.fields: dict[str, InputField] = {}
        self.by_dask = False
        """Whether a plan has had to leave the reading of it to Dask."""

    @cached_property
    def parquet(self) -> ParquetInput | None:
        return open_parquet(self.expr)

    @cached_property
    def name(self) -> str:
        return self.parquet.name if self.parquet else f"frame{self._number}"

    def rows(self) -> int | None:
        if self.in_memory:
            return len(self.expr.operand("frame")._data)
        return self.parquet.source.rows() if self.parquet else None

    def field(self, position: int) -> InputField:
        dtype = self.dtypes[position]
        if isinstance(dtype, pd.CategoricalDtype) and not encoding.known_categories(dtype):
            return InputField(position, dtype, Later(partial(self._categories, position)))
        return InputField(position, dtype)

    def frame(self, *more: InputField) -> tuple[Frame, list[Value]]:
        """The whole frame, and the values of further fields."""
        count = len(self.dtypes)
        wanted = [*map(self.field, range(count)), *more]
        columns = [Column.new(self._shown(x.position), _type_of(x)) for x in wanted]
        self.fields |= {column.id: field for column, field in zip(columns, wanted, strict=True)}
        scan = Scan(cast(Source, self), "", tuple((column, column.id) for column in columns))
        values = list(map(partial(self._value, scan), wanted, columns))
        index, arranged = tuple(values[self.width : count]), self._is_arranged()
        divided = not arranged and self.expr.known_divisions
        order = tuple(map(OrderKey, index)) if divided else ()
        arrangement = Arrangement.ARRANGED if arranged else Arrangement.STORED
        rows = AlignedRows(scan, arrangement, order, divided=divided)
        return Frame(rows, tuple(values[: self.width]), index, self.meta), values[count:]

    def _shown(self, position: int) -> str:
        return "index" if self.labels[position] is None else str(self.labels[position])

    def _is_arranged(self) -> bool:
        expr = self.expr
        while internals.is_a(
            expr, "expr.Blockwise", "repartition.Repartition", internals.REQUESTED
        ):
            if not (below := internals.row_inputs(expr)):
                break
            expr = below[0]
        return internals.is_a(expr, *_ARRANGING)

    def _value(self, scan: Scan, field: InputField, column: Column) -> Value:
        dtype = np.dtype(object) if field.dtype is None else field.dtype
        nullable = Later(partial(self._may_have_nulls, field.position))
        nan = pa.types.is_floating(column.type)
        gaps = frozenset[Gap]()
        if has_gaps(dtype):
            gaps = frozenset([Gap(Filter(scan, call("is_null", column)), nullable)])
        return Value(column, dtype, nullable, nan, gaps, categories=field.categories)

    def _may_have_nulls(self, position: int) -> bool:
        label = self.labels[position]
        if self.parquet and label in self.parquet.source.schema.names:
            return self.parquet.source.may_have_nulls(label)
        return not has_gaps(self.dtypes[position])

    def _narrowed(self, positions: list[int]) -> tuple[DaskExpr, dict[int, int]]:
        """Dask's expression for the columns among these fields, and each field's place in it."""
        kept = sorted({position for position in positions if position < self.width})
        if self.meta.ndim == 1 or len(kept) == self.width or not self.meta.columns.is_unique:
            return self._resolve(self.expr, None), {position: position for position in positions}
        order = [*kept, *range(self.width, len(self.dtypes))]
        places = {position: place for place, position in enumerate(order)}
        return self._resolve(self.expr, [self.labels[position] for position in kept]), places

    def _categories(self, position: int) -> Any:
        expr, places = self._narrowed([position])
        found = new_collection(expr).map_partitions(
            _no_values,
            places[position],
            meta=pd.Series([], dtype="category"),
            enforce_metadata=False,
        )
        return found.clear_divisions().compute().dtype

    def bound(self, wanted: Mapping[Column, str]) -> Node:
        """A plan that gives these columns of the scan."""
        fields = {column: self.fields[name].settled() for column, name in wanted.items()}
        if self.parquet and all(map(self._is_as_stored, fields.values())):
            stored = {c: (self.labels[x.position], x.dtype) for c, x in fields.items()}
            if plan := self.parquet.plan(stored):
                return plan
        named = {column.id: field for column, field in fields.items()}
        source = self._from_memory(named) if self.in_memory else self._computed(named)
        return Scan(source, self.name, tuple((column, column.id) for column in fields))

    def _is_as_stored(self, field: InputField) -> bool:
        declared = self.dtypes[field.position]
        categorical = all(isinstance(x, pd.CategoricalDtype) for x in (declared, field.dtype))
        return categorical or (field.dtype is not None and field.dtype == declared)

    def _from_memory(self, fields: Mapping[str, InputField]) -> Source:
        data = self.expr.frame._data
        if self.expr.operand("columns") is not None:
            data = data[self.meta.columns if self.meta.ndim == 2 else self.meta.name]
        values = encoding.fields(data)
        columns = {
            name: _encoded(values[x.position].astype(self.dtypes[x.position]), x)
            for name, x in fields.items()
        }
        return io.open_source(pa.table(columns or {"_": pa.nulls(len(data))}), run=map_tasks)

    def _computed(self, fields: Mapping[str, InputField]) -> Source:
        self.by_dask = True
        expr, places = self._narrowed([field.position for field in fields.values()])
        schema = pa.schema((name, _type_of(field)) for name, field in fields.items())
        placed = {name: (places[x.position], x) for name, x in fields.items()}
        convert = _Conversion(self.expr._name, tuple(self.dtypes), placed, schema)
        frame = new_collection(expr)
        return cast(Source, _Computed(self.name, schema, frame, paths_read(frame), convert=convert))


def united(*fields: InputField) -> Later:
    """The categories of all these fields, whose own are unknown."""

    def find() -> Any:
        empty = [pd.Categorical([], dtype=field.settled().dtype) for field in fields]
        return union_categoricals(empty).dtype

    return Later(find)


def _no_values(frame: pd.DataFrame | pd.Series, place: int) -> pd.Series:
    return pd.Series(encoding.fields(frame.iloc[:0])[place].array)


def _type_of(field: InputField) -> pa.DataType:
    return pa.large_binary() if field.dtype is None else encoding.engine_type(field.dtype)


def _encoded(values: pd.Series | pd.Index, field: InputField) -> Any:
    if field.dtype is None:
        return encoding.encode_key(values)
    return encoding.encode(values, field.dtype)


@dataclass(frozen=True)
class _Conversion:
    """Makes a pandas partition the engine's, provided that it has the dtypes that were declared."""

    owner: str
    declared: tuple[Any, ...]
    fields: Mapping[str, tuple[int, InputField]]
    schema: pa.Schema

    def __call__(self, selection: Selection, frame: pd.DataFrame | pd.Series) -> pl.DataFrame:
        if not len(frame):
            empty = {field.name: pa.nulls(0, field.type) for field in self.schema}
            return to_partition(empty, 0, self.schema, selection)
        values = encoding.fields(frame)
        wrong = {
            field.position: values[place].dtype
            for place, field in self.fields.values()
            if not _fits(values[place].dtype, self.declared[field.position])
        }
        if wrong:
            raise Misdeclared(self.owner, wrong)
        columns = {name: _encoded(values[place], x) for name, (place, x) in self.fields.items()}
        return to_partition(columns, len(frame), self.schema, selection)


def _fits(found: Any, declared: Any) -> bool:
    if isinstance(declared, pd.CategoricalDtype) and not encoding.known_categories(declared):
        return isinstance(found, pd.CategoricalDtype)
    return bool(found == declared)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Computed(DaskSource):
    convert: _Conversion

    def selected(self, selection: Selection) -> Any:
        return self.frame

    def converter(self, selection: Selection) -> Callable[[Any], pl.DataFrame]:
        return partial(self.convert, selection)
