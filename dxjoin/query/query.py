"""`Query`, a thin and immutable handle on a logical plan, and `scan`, which starts one."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import polars as pl
import pyarrow as pa

from dxjoin import execution, io, types
from dxjoin.errors import OptionError
from dxjoin.expr.tree import Column
from dxjoin.io.frames.to_polars import to_polars
from dxjoin.io.source import Source
from dxjoin.options import Options, check
from dxjoin.plan.logical import Aggregate, Filter, Limit, Node, Scan
from dxjoin.plan.traverse import walk
from dxjoin.query import bind_join, columns, notebook
from dxjoin.query.bind_map import map_batches
from dxjoin.query.diagnosis import Diagnosis, diagnose
from dxjoin.query.progress_bar import progress_bar
from dxjoin.sql.relation import Item, Relation

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd

Names = str | Sequence[str]


def scan(data: Any, *, name: str | None = None, **settings: Any) -> "Query":
    """A table: Parquet or CSV (a file, folder, glob, URL or list of those), or a Dask, pandas,
    Arrow or Polars frame.

    `name` qualifies its columns, as in `name.column`; the default is the file's or folder's stem.
    `settings` are `format`, `types` (column -> type), `storage_options`, and for CSV `separator`,
    `header`, `names`, `null_values`, `encoding`, `skip_rows`, `decimal` and `date_format`.
    """
    if isinstance(data, Query):
        if settings:
            raise OptionError(f"{min(settings)}= applies to files and frames, not to a Query.")
        return data if name is None else data.alias(name)
    name = None if name is None else columns.text(name)
    with progress_bar():
        source = io.open_source(data, run=execution.map_tasks, name=name, **settings)
    return _scan_of(source, {})


def _scan_of(source: Source, given: Mapping[str, Any]) -> "Query":
    fields = tuple((Column.new(field.name, field.type), field.name) for field in source.schema)
    plan = Scan(source, source.name or "table", fields)
    return Query(Relation.of(plan, source.name or None), source.name, given)


class Query:
    """A lazy table. Methods return a new Query; only the outputs run anything.

    Expressions are SQL text, in DuckDB's dialect.
    """

    def __init__(self, relation: Relation, name: str, given: Mapping[str, Any]) -> None:
        self.relation = relation
        self.name = name
        """The table's name or alias; after a join, that of the first table."""
        self.given = given
        """The options that were set on this query or on its inputs."""

    @cached_property
    def schema(self) -> pa.Schema:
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

    def __repr__(self) -> str:
        described = ", ".join(f"{field.name} {types.describe(field.type)}" for field in self.schema)
        return f"Query({described})"

    def _repr_html_(self) -> str:
        return notebook.as_html(self.schema, self.node)

    # Building

    def options(self, **options: Any) -> "Query":
        """The same query with other settings, such as `method="bloom"` or `order="dp"`."""
        checked = {name: check(name, value) for name, value in options.items()}
        return Query(self.relation, self.name, {**self.given, **checked})

    def join(
        self,
        other: Any,
        on: Names | None = None,
        how: str = "inner",
        *,
        left_on: Names | None = None,
        right_on: Names | None = None,
        condition: str | None = None,
        validate: str | None = None,
        nulls_equal: bool = False,
        suffix: str | None = None,
        method: Any = None,
    ) -> "Query":
        """Join with a Query, or with anything that `scan` takes.

        on: keys of the same name on both sides, which appear once in the result.
        how: inner, left, right, full, semi, anti or cross.
        left_on, right_on: keys in pairs, which both stay in the result.
        condition: SQL that a pair of rows must also satisfy to match.
        validate: 1:1, 1:m or m:1. The run fails if a side marked 1 repeats a key.
        nulls_equal: whether a null key matches a null key.
        suffix: for a right column whose name is taken; the default is `_<table name>`.
        method: shuffle, broadcast or bloom, for this join alone.
        """
        other = scan(other)
        right = other.relation.fresh()
        joined = bind_join.join(
            self.relation,
            right,
            bind_join.Keys.named(self.relation, right, on, left_on, right_on, nulls_equal),
            suffix=suffix_for(other) if suffix is None else columns.text(suffix),
            how=how,
            condition=condition,
            validate=validate,
            method=method,
        )
        return Query(joined, self.name, {**other.given, **self.given})

    def filter(self, predicate: str) -> "Query":
        """The rows for which the predicate is true, not false or null."""
        from dxjoin.sql.expressions import bind_predicate

        bound = bind_predicate(columns.text(predicate), self.relation)
        return self._over(Filter(self.relation.plan, bound))

    def select(self, /, *items: Names, **named: str) -> "Query":
        """Just these columns, as in `select("a", "t.*", "b + 1 as c", d="a * 2")`."""
        return self._with(columns.select(self.relation, self._items(items, named)))

    def with_columns(self, /, *items: Names, **named: str) -> "Query":
        """Add or replace columns. Each expression sees the columns as they were before the call."""
        return self._with(columns.assign(self.relation, self._items(items, named)))

    def rename(self, names: Mapping[str, str] | None = None, /, **named: str) -> "Query":
        """Rename columns, as in `rename({"old": "new"})` or `rename(old="new")`."""
        if not isinstance(names, Mapping | None):
            raise OptionError("rename takes a mapping, as in rename({'old': 'new'}).")
        return self._with(columns.rename(self.relation, {**(names or {}), **named}))

    def drop(self, *names: Names) -> "Query":
        """All the columns but these."""
        return self._with(columns.drop(self.relation, columns.texts(*names)))

    def alias(self, name: str) -> "Query":
        """The same rows as a table of this name, for self-joins and `name.column` references."""
        return Query(columns.alias(self.relation, columns.text(name)), name, self.given)

    def distinct(self) -> "Query":
        """Each row once. Nulls count as equal."""
        shown = columns.select(self.relation, [(f.name, f.column) for f in self.relation.visible])
        return self._with(Relation(Aggregate(shown.plan, shown.plan.columns), shown.fields))

    def group_by(self, /, *keys: Names, **named: str) -> "Grouped":
        """Group by columns or expressions, for `agg`."""
        return Grouped(self, self._items(keys, named))

    def agg(self, /, **aggregates: str) -> "Query":
        """One row that aggregates the whole table."""
        return self.group_by().agg(**aggregates)

    def sort(
        self,
        *by: Names,
        descending: bool | Sequence[bool] = False,
        nulls_last: bool | Sequence[bool] = True,
    ) -> "Query":
        """Order by columns or expressions. A later join, group-by or distinct loses the order."""
        return self._with(columns.sort(self.relation, columns.texts(*by), descending, nulls_last))

    def limit(self, count: int, offset: int = 0) -> "Query":
        """At most `count` rows, after skipping `offset`. With no `sort`, they may be any rows."""
        for number in (count, offset):
            if not isinstance(number, Integral) or number < 0:
                raise OptionError(
                    f"A limit or offset is a whole number, 0 or more, not {number!r}."
                )
        return self._over(Limit(self.relation.plan, int(count), int(offset)))

    def map_batches(self, function: Callable[[pa.RecordBatch], Any], schema: Any) -> "Query":
        """The rows that `function` returns for each Arrow batch, as an Arrow, Polars or pandas
        frame. `schema` has their columns: an Arrow schema, or a mapping of names to types.

        The function runs in tasks, on batches of any size, and may be given a row more than once.
        """
        mapped = map_batches(self.relation, function, schema)
        return self._with(Relation.of(mapped, self.name or None))

    # Running

    @progress_bar()
    def persist(self) -> "Query":
        """Run the query, and return one over its rows. Dask holds them until that is dropped."""
        return _scan_of(
            scan(self.to_arrow(), name=self.name or None).relation.plan.source, self.given
        )

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The result for Polars, DuckDB, pyarrow and the like, computed as they ask for batches."""
        schema, frames = self.schema, execution.stream(self.node, self.settings)
        batches = (batch for x in frames for batch in io.to_arrow([x], schema).to_batches())
        reader = pa.RecordBatchReader.from_batches(schema, batches)
        return reader.__arrow_c_stream__(requested_schema)

    def to_arrow(self) -> pa.Table:
        return io.to_arrow(self._collected(), self.schema)

    def to_polars(self) -> pl.DataFrame:
        return to_polars(self._collected(), self.schema)

    def to_pandas(self) -> "pd.DataFrame":
        """The result, with nullable dtypes for integers and booleans."""
        return io.to_pandas(self._collected(), self.schema)

    @progress_bar()
    def to_dask(self) -> "dd.DataFrame":
        """Runs the stages that planning needs, and returns the last one as a lazy DataFrame."""
        convert = partial(io.to_pandas, schema=self.schema)
        return execution.lazy(self.node, self.settings, convert, convert([]))

    def head(self, n: int = 5) -> "pd.DataFrame":
        """The first `n` rows, in pandas."""
        return self.limit(n).to_pandas()

    @progress_bar()
    def count(self) -> int:
        """The number of rows."""
        return execution.count(self.node, self.settings)

    @progress_bar()
    def to_parquet(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        partition_by: Names | None = None,
        compression: str | None = "snappy",
        storage_options: Mapping[str, Any] | None = None,
    ) -> "execution.Run":
        """Write one file if the path ends in .parquet, and otherwise a folder."""
        sink = io.ParquetSink(
            path,
            self.schema,
            inputs=self._inputs(),
            overwrite=overwrite,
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
        separator: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> "execution.Run":
        """Write one file if the path ends in .csv, .tsv or .csv.gz, and otherwise a folder."""
        sink = io.CsvSink(
            path,
            self.schema,
            inputs=self._inputs(),
            overwrite=overwrite,
            separator=separator,
            storage_options=storage_options,
        )
        return execution.write(self.node, sink, self.settings)

    @progress_bar()
    def explain(self, analyze: bool = False) -> "execution.Plan":
        """The plan, with estimates. With `analyze` the query runs, and real figures are added."""
        return execution.explain(self.node, self.settings, analyze)

    @progress_bar()
    def diagnose(self) -> Diagnosis:
        """Why each join lost or multiplied rows. It runs its own queries, and changes nothing."""
        # A method or an order was chosen for this query's joins, and may not suit those that ask.
        given = {**self.given, "method": "auto", "order": "auto", "estimates": "sample"}
        return diagnose(self.node, lambda plan: Query(Relation.of(plan), "", given))

    @progress_bar()
    def _collected(self) -> list[pl.DataFrame]:
        return execution.collect(self.node, self.settings)[0]

    def _with(self, relation: Relation) -> "Query":
        return Query(relation, self.name, self.given)

    def _over(self, plan: Node) -> "Query":
        return self._with(Relation(plan, self.relation.fields))

    def _items(self, listed: Sequence[Names], named: Mapping[str, str]) -> list[Item]:
        return columns.items(self.relation, columns.texts(*listed), named)

    def _inputs(self) -> list[str]:
        scans = (node for node in walk(self.node) if isinstance(node, Scan))
        return [path for node in scans for path in node.source.paths]


@dataclass(frozen=True)
class Grouped:
    """The result of `Query.group_by`."""

    query: Query
    keys: Sequence[Item]

    def agg(self, /, **aggregates: str) -> Query:
        """A row for each group: its keys, then aggregates such as `mean="sum(x) / count(*)"`."""
        from dxjoin.sql.expressions import bind_aggregates

        query = self.query
        named = {name: columns.text(sql) for name, sql in aggregates.items()}
        grouped = columns.checked(bind_aggregates(query.relation, self.keys, named))
        return Query(grouped, query.name, query.given)


def suffix_for(right: Query) -> str:
    return f"_{right.name or 'right'}"
