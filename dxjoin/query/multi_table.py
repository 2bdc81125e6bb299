"""Queries over several tables at once. A table is a Query, or anything that `scan` takes."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dxjoin.errors import OptionError, QueryError, suggest
from dxjoin.query import bind_join, columns, stacking
from dxjoin.query.query import Query, scan, suffix_for
from dxjoin.sql import Relation, bind_statement


def sql(
    text: str,
    tables: Mapping[str, Any] | None = None,
    *,
    parameters: Mapping[str, Any] | Sequence[Any] | None = None,
    **named: Any,
) -> Query:
    """A SELECT statement in DuckDB's dialect, over tables given by name.

    `parameters` has the values of `$name`, or in a list those of `?` and `$1`.
    """
    if not isinstance(tables, Mapping | None):
        raise OptionError("tables maps names to tables, as in tables={'t': 'data/t.parquet'}.")
    given = {**(tables or {}), **named}
    spellings = {name.lower(): name for name in given} | {name: name for name in given}
    opened: dict[str, Query] = {}

    def open_table(written: str) -> Relation:
        if (name := spellings.get(written) or spellings.get(written.lower())) is None:
            hint = suggest(written, given) if given else "Name it in tables= (-t)."
            raise QueryError(f"There is no table {written!r}. {hint}")
        if name not in opened:
            opened[name] = scan(given[name], name=name)
        return opened[name].relation

    bound = bind_statement(columns.text(text), open_table, parameters)
    return Query(bound, "", _options([*opened.values()]))


def chain(tables: Iterable[Any]) -> Query:
    """Join each table's last column to the next one's first. Each of those keys appears once."""
    first, *others = queries = _scan_all(tables, "chain")
    joined = first.relation
    for other in others:
        right = other.relation.fresh()
        keys = bind_join.Keys(joined.visible[-1:], right.visible[:1], merged=True)
        joined = bind_join.join(joined, right, keys, suffix=suffix_for(other))
    return Query(joined, first.name, _options(queries))


def concat(tables: Iterable[Any]) -> Query:
    """All the tables' rows. Columns match by name, and are null where a table lacks them."""
    queries = _scan_all(tables, "concat")
    return Query(stacking.stack([query.relation for query in queries]), "", _options(queries))


def _scan_all(tables: Any, function: str) -> list[Query]:
    one_table = isinstance(tables, str | os.PathLike | Mapping) or hasattr(tables, "columns")
    listed = list(tables) if isinstance(tables, Iterable) and not one_table else []
    if not listed:
        raise OptionError(f"{function} takes a list of one or more tables.")
    return [scan(table) for table in listed]


def _options(queries: Sequence[Query]) -> dict[str, Any]:
    """Where two queries set the same option, the earlier one's value holds."""
    return {name: value for query in reversed(queries) for name, value in query.given.items()}
