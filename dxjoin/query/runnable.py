"""The half of `Query` that runs a plan and hands over its rows."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

import polars as pl
import pyarrow as pa

from dxjoin import execution, io, types
from dxjoin.io.frames.to_polars import to_polars
from dxjoin.options import Options
from dxjoin.plan.logical import Node, Scan
from dxjoin.plan.traverse import walk
from dxjoin.query.progress_bar import progress_bar
from dxjoin.sql.relation import Relation

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd

Names = str | Sequence[str]


class Runnable:
    def __init__(self, relation: Relation, name: str, given: Mapping[str, Any]) -> None:
        self.relation = relation
        self.name = name
        """The table's name or alias; after a join, that of the first table."""
        self.given = given
        """The options that were set on this query or on its inputs."""

    @cached_property
    def schema(self) -> pa.Schema:
        return types.exported(self._own_schema)

    @cached_property
    def _own_schema(self) -> pa.Schema:
        """With the categories of ordered columns, which Arrow's types leave to the data."""
        return pa.schema((field.name, field.column.type) for field in self.relation.visible)

    @property
    def columns(self) -> list[str]:
        return [field.name for field in self.relation.visible]

    @cached_property
    def node(self) -> Node:
        """The logical plan, whose columns are those of `schema`."""
        return self.relation.output().plan

    @property
    def settings(self) -> Options:
        """The options that a run would use now."""
        return Options.resolve(**self.given)

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The result for Polars, DuckDB, pyarrow and the like, computed as they ask for batches."""
        schema, frames = self._own_schema, execution.stream(self.node, self.settings)
        batches = (batch for x in frames for batch in io.to_arrow([x], schema).to_batches())
        reader = pa.RecordBatchReader.from_batches(self.schema, batches)
        return reader.__arrow_c_stream__(requested_schema)

    def to_arrow(self) -> pa.Table:
        return io.to_arrow(self._collected(), self._own_schema)

    def to_polars(self) -> pl.DataFrame:
        return to_polars(self._collected(), self._own_schema)

    def to_pandas(self) -> "pd.DataFrame":
        """The result, with nullable dtypes for integers and booleans."""
        return io.to_pandas(self._collected(), self._own_schema)

    @progress_bar()
    def to_dask(self) -> "dd.DataFrame":
        """Runs the stages that planning needs, and returns the last one as a lazy DataFrame."""
        convert = partial(io.to_pandas, schema=self._own_schema)
        return execution.lazy(self.node, self.settings, convert, convert([]))

    @progress_bar()
    def count(self) -> int:
        """The number of rows."""
        return execution.count(self.node, self.settings)

    @progress_bar()
    def to_parquet(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool | Literal["partitions"] = False,
        append: bool = False,
        partition_by: Names | None = None,
        compression: str | None = "snappy",
        storage_options: Mapping[str, Any] | None = None,
    ) -> "execution.Run":
        """Write one file if the path ends in .parquet, and otherwise a folder.

        `append` adds the rows to a folder. `overwrite="partitions"` replaces only the Hive folders
        that the result has.
        """
        sink = io.ParquetSink(
            path,
            self._own_schema,
            inputs=self._inputs(),
            overwrite=overwrite,
            append=append,
            partition_by=partition_by,
            compression=compression,
            storage_options=storage_options,
        )
        return execution.write(self.node, sink, self.settings)

    @progress_bar()
    def to_csv(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        append: bool = False,
        separator: str | None = None,
        encoding: str = "utf-8",
        storage_options: Mapping[str, Any] | None = None,
    ) -> "execution.Run":
        """Write one file if the path ends in .csv, .tsv or .csv.gz, and otherwise a folder.

        A spreadsheet needs `encoding="utf-8-sig"`.
        """
        sink = io.CsvSink(
            path,
            self._own_schema,
            inputs=self._inputs(),
            overwrite=overwrite,
            append=append,
            separator=separator,
            encoding=encoding,
            storage_options=storage_options,
        )
        return execution.write(self.node, sink, self.settings)

    @progress_bar()
    def explain(self, analyze: bool = False) -> "execution.Plan":
        """The plan, with estimates. With `analyze` the query runs, and real figures are added."""
        return execution.explain(self.node, self.settings, analyze)

    @progress_bar()
    def _collected(self) -> list[pl.DataFrame]:
        return execution.collect(self.node, self.settings)[0]

    def _inputs(self) -> list[str]:
        scans = (node for node in walk(self.node) if isinstance(node, Scan))
        return [path for node in scans for path in node.source.paths]
