"""DuckDB as the independent answer, and a comparison of tables as multisets of rows."""

import math
from collections import Counter
from decimal import Decimal
from functools import cache

import duckdb
import pyarrow as pa


@cache
def _database():
    return duckdb.connect(config={"threads": 1})


def duck(sql: str, **tables) -> pa.Table:
    """DuckDB's answer, over Arrow or pandas tables given by name."""
    with _database().cursor() as connection:
        for name, table in tables.items():
            connection.register(name, table)
        return connection.sql(sql).to_arrow_table()


def rows(table) -> list[tuple]:
    """The rows of an Arrow table or a Query, as Python values."""
    table = table if isinstance(table, pa.Table) else table.to_arrow()
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def assert_same_rows(actual, expected, *, ordered: bool = False, note: object = "") -> None:
    """Each side is a Query, an Arrow table or a list of tuples. Columns match by position.

    Floats are compared to ten digits, as the order of a sum changes the last ones.
    """
    got, want = (
        [_comparable(row) for row in (side if isinstance(side, list) else rows(side))]
        for side in (actual, expected)
    )
    extra, missing = Counter(got) - Counter(want), Counter(want) - Counter(got)
    assert not extra and not missing, (
        f"{len(got)} rows, expected {len(want)}. {note}\n"
        f"unexpected: {list(extra.items())[:5]}\nmissing: {list(missing.items())[:5]}"
    )
    assert not ordered or got == want, f"The rows are in another order. {note}"


def assert_matches_duckdb(actual, sql: str, *, ordered: bool = False, **tables) -> None:
    assert_same_rows(actual, duck(sql, **tables), ordered=ordered, note=sql)


def _comparable(value):
    match value:
        case float() if math.isnan(value):
            return "<NaN>"
        case float() if not value.is_integer():
            return float(f"{value:.10g}")
        case Decimal() if value == value.to_integral_value():
            return int(value)
        case list() | tuple():
            return tuple(map(_comparable, value))
        case dict():
            return tuple((key, _comparable(item)) for key, item in value.items())
    return value
