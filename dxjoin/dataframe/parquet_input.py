"""`dd.read_parquet` as a scan of the same files, where that gives the same values."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, cast

import pandas as pd
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from dxjoin import io, types
from dxjoin.dataframe import internals
from dxjoin.dataframe.columns import comparing
from dxjoin.dataframe.columns.converting import codes
from dxjoin.dataframe.columns.value import Refused, Value, holds, require
from dxjoin.dataframe.encoding import is_native
from dxjoin.dataframe.internals import DaskExpr
from dxjoin.errors import DxjoinError, QueryError
from dxjoin.execution import map_tasks
from dxjoin.expr import call
from dxjoin.expr.tree import Column, Expr
from dxjoin.io.parquet.parquet_source import ParquetSource
from dxjoin.plan.building import where
from dxjoin.plan.logical import Node, Project, Scan

READERS = ("io.parquet.ReadParquetFSSpec", "io.parquet.ReadParquetPyarrowFS")
_OPERATORS = {"=": "eq", "==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_TRUTH = pd.BooleanDtype()


@dataclass(frozen=True)
class ParquetInput:
    name: str
    source: ParquetSource
    filters: Any

    def plan(self, wanted: Mapping[Column, tuple[Any, Any]]) -> Node | None:
        """Each column is given with its label and dtype. None if one needs Dask's reader."""
        read: dict[str, Column] = {}
        try:
            exprs = [(c, self._read(read, c, *field)) for c, field in wanted.items()]
            tests = [self._filter(read)] if self.filters else []
        except (Refused, QueryError):
            return None
        scan = Scan(self.source, self.name, tuple((column, name) for name, column in read.items()))
        return Project(where(scan, tests), tuple(exprs))

    def _stored(self, read: dict[str, Column], label: Any) -> Column:
        require(label in self.source.schema.names, "the files do not have it")
        if label not in read:
            read[label] = Column.new(label, self.source.schema.field(label).type)
        return read[label]

    def _read(self, read: dict[str, Column], column: Column, label: Any, dtype: Any) -> Expr:
        stored = self._stored(read, label)
        if isinstance(dtype, pd.CategoricalDtype):
            return codes(stored, dtype)
        alike = types.storage(stored.type) == types.storage(column.type)
        require(is_native(dtype) and alike, "Dask gives it another type")
        return stored

    def _filter(self, read: dict[str, Column]) -> Expr:
        """`filters=` is an OR of ANDs, or just one AND, with Arrow's rules for nulls."""
        groups = [self.filters] if isinstance(self.filters[0][0], str) else self.filters
        return call("or", *(call("and", *(self._test(read, *x) for x in xs)) for xs in groups))

    def _test(self, read: dict[str, Column], label: str, operator: str, operand: Any) -> Expr:
        column = self._stored(read, label)
        plain = types.decoded(column.type)
        value = Value(Column(column.id, plain, label), pd.ArrowDtype(plain))
        if operator in ("in", "not in"):
            listed = comparing.isin(_TRUTH, value, operand).expr
            return holds(listed) if operator == "in" else call("not", listed)
        require(operator in _OPERATORS, "its filter is unusual")
        test = comparing.compare(_OPERATORS[operator], _TRUTH, value, operand).expr
        if pa.types.is_floating(plain) and operator in (">", ">="):
            return call("and", test, call("not", call("isnan", column)))
        return test


def open_parquet(expr: DaskExpr) -> ParquetInput | None:
    """None unless the expression reads whole files, with no argument that changes the values."""
    if internals.kind(expr) not in READERS or expr._filtered:
        return None
    settings = {name for name, value in (expr.kwargs or {}).items() if value}
    if settings - {"dtype_backend"} or (urls := _files(expr)) is None:
        return None
    paths = [expr.path] if isinstance(expr.path, str | PurePath) else list(expr.path)
    # A folder's listing finds the columns in its folders' names, but must find the same files.
    for given in (list(map(str, paths)), urls):
        try:
            source = io.open_source(
                given, run=map_tasks, format="parquet", storage_options=expr.storage_options
            )
        except DxjoinError:
            continue  # Dask's reader has its own answer, or its own error.
        if isinstance(source, ParquetSource) and _names(source.paths) == _names(urls):
            name = PurePath(str(paths[0]).partition("*")[0]).stem
            return ParquetInput(name, source, expr.operand("filters"))
    return None


def _names(urls: Any) -> list[str]:
    return sorted(url.rpartition("://")[2] for url in urls)


def _files(expr: DaskExpr) -> list[str] | None:
    """The files that Dask has listed. None if it reaches them through the program's own object."""
    info = expr._dataset_info
    if internals.kind(expr) == READERS[1]:
        local = expr.fs.type_name == "local" and not expr.arrow_to_pandas
        return [file.path for file in info["all_files"]] if local and "all_files" in info else None
    if isinstance(info["fs"], LocalFileSystem):
        return cast(list[str], info["ds"].files)
    if expr.filesystem in (None, "fsspec"):
        return list(map(info["fs"].unstrip_protocol, info["ds"].files))
    return None
