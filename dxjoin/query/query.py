"""`Query`, a thin and immutable handle on a logical plan, and `scan`, which starts one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from dxjoin import execution, io, types
from dxjoin.errors import OptionError
from dxjoin.expr.tree import Column
from dxjoin.io.source import Source
from dxjoin.io.text import GUESSED
from dxjoin.options import check
from dxjoin.plan.logical import Aggregate, Filter, Limit, Node, Scan
from dxjoin.query import bind_asof, bind_join, columns, notebook
from dxjoin.query.bind_map import map_batches
from dxjoin.query.diagnosis import Diagnosis, diagnose
from dxjoin.query.progress_bar import progress_bar
from dxjoin.query.runnable import Names, Runnable
from dxjoin.sql.relation import Item, Relation

if TYPE_CHECKING:
    import pandas as pd


def scan(data: Any, *, name: str | None = None, **settings: Any) -> "Query":
    """A table: Parquet, CSV or JSON lines (a file, folder, glob, URL or list of those), a Delta or
    Iceberg table, a Dask, pandas, Arrow or Polars frame, or an Arrow stream.

    `name` qualifies its columns, as in `name.column`; the default is the file's or folder's stem.
    `settings` are `format`, `types` (column -> type), `storage_options`, a lake table's `version`,
    and for CSV `separator`, `quote`, `escape`, `header`, `names`, `null_values`, `encoding`,
    `skip_rows`, `decimal` and `date_format`.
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
    fields = tuple(
        (Column.new(field.name, field.type, guessed=field.metadata == GUESSED), field.name)
        for field in source.schema
    )
    plan = Scan(source, source.name or "table", fields)
    return Query(Relation.of(plan, source.name or None), source.name, given)


class Query(Runnable):
    """A lazy table. Methods return a new Query; only the outputs run anything.

    Expressions are SQL text, in DuckDB's dialect.
    """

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

    def join_asof(
        self,
        other: Any,
        on: str | None = None,
        by: Names | None = None,
        *,
        left_on: str | None = None,
        right_on: str | None = None,
        left_by: Names | None = None,
        right_by: Names | None = None,
        direction: str = "backward",
        tolerance: Any = None,
        strict: bool = False,
        how: str = "left",
        nulls_equal: bool = False,
        suffix: str | None = None,
        method: Any = None,
    ) -> "Query":
        """Join each row with the row of `other` that is nearest in `on`. Neither need be sorted.

        by: keys that must be equal. Like `on`, they appear once; left_ and right_ forms keep both.
        direction: backward (the latest at or before), forward, or nearest.
        tolerance: the greatest distance: a number, a timedelta, or text such as "2 seconds".
        strict: whether an equal value does not match.
        how: left, inner, semi or anti.
        """
        other = scan(other)
        joined = bind_asof.join_asof(
            self.relation,
            other.relation.fresh(),
            (on, left_on, right_on),
            (by, left_by, right_by),
            suffix=suffix_for(other) if suffix is None else columns.text(suffix),
            how=how,
            direction=direction,
            tolerance=tolerance,
            strict=strict,
            nulls_equal=nulls_equal,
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
        return self._with(columns.selected(self.relation, columns.texts(*items), named))

    def with_columns(self, /, *items: Names, **named: str) -> "Query":
        """Add or replace columns. Each expression sees the columns as they were before the call."""
        return self._with(columns.assigned(self.relation, columns.texts(*items), named))

    def unnest(self, *names: Names) -> "Query":
        """A row for each element of these lists, side by side. An empty list gives no row."""
        return self._with(columns.unnested(self.relation, columns.texts(*names)))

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

    def head(self, n: int = 5) -> "pd.DataFrame":
        """The first `n` rows, in pandas."""
        return self.limit(n).to_pandas()

    @progress_bar()
    def persist(self) -> "Query":
        """Run the query, and return one over its rows. Dask holds them until that is dropped."""
        source = execution.persist(self.node, self.settings, self._own_schema, self.name)
        return _scan_of(source, self.given)

    @progress_bar()
    def diagnose(self) -> Diagnosis:
        """Why each join lost or multiplied rows. It runs its own queries, and changes nothing."""
        # A method or an order was chosen for this query's joins, and may not suit those that ask.
        given = {**self.given, "method": "auto", "order": "auto", "estimates": "sample"}
        return diagnose(self.node, lambda plan: Query(Relation.of(plan), "", given))

    def _with(self, relation: Relation) -> "Query":
        return Query(relation, self.name, self.given)

    def _over(self, plan: Node) -> "Query":
        return self._with(Relation(plan, self.relation.fields))

    def _items(self, listed: Sequence[Names], named: Mapping[str, str]) -> list[Item]:
        return columns.items(self.relation, columns.texts(*listed), named)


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
