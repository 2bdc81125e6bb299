"""Six TPC-H queries for Dask DataFrame, filtered first and joined from the small tables up.

Decimals become floats, which pandas computes with much faster. `dd.read_parquet` cannot filter the
files' string views, so each file is read with pyarrow.
"""

from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from experiments.peers.engines import Unsupported
from experiments.peers.queries import Tpch

Read = Callable[..., Any]


def query(tpch: Tpch, tables: dict[str, str]) -> Any:
    if tpch.number not in QUERIES:
        raise Unsupported(f"written only for queries {', '.join(map(str, QUERIES))}")
    return QUERIES[tpch.number](partial(_read, tables))


def _read(tables: dict[str, str], table: str, columns: str, *filters: tuple[str, str, Any]) -> Any:
    """Columns are named without the table's prefix, so that keys have one name."""
    prefix = "ps_" if table == "partsupp" else f"{table[0]}_"
    names = {prefix + name: name for name in columns.split()}
    where = [(prefix + name, op, value) for name, op, value in filters] or None
    files = sorted(map(str, Path(tables[table]).glob("*.parquet")))
    schema = pa.schema(field.with_type(plain(field.type)) for field in pq.read_schema(files[0]))
    meta = _frame(schema.empty_table().select(list(names)), names)
    return dd.from_map(partial(_read_file, names, schema, where), files, meta=meta)


def _read_file(names: dict[str, str], schema: pa.Schema, where: Any, path: str) -> pd.DataFrame:
    return _frame(pq.read_table(path, columns=list(names), schema=schema, filters=where), names)


def _frame(table: pa.Table, names: dict[str, str]) -> pd.DataFrame:
    return table.rename_columns(names).to_pandas(date_as_object=False)


def plain(type: pa.DataType) -> pa.DataType:
    if pa.types.is_decimal(type):
        return pa.float64()
    return pa.large_string() if pa.types.is_string_view(type) else type


def _during(column: str, start: date, stop: date) -> list[tuple[str, str, date]]:
    return [(column, ">=", start), (column, "<", stop)]


def _sales(read: Read, columns: str, *filters: Any) -> Any:
    items = read("lineitem", f"{columns} extendedprice discount", *filters)
    return items.assign(revenue=items.extendedprice * (1 - items.discount))[
        [*columns.split(), "revenue"]
    ]


def _q3(read: Read) -> Any:
    day = date(1995, 3, 15)
    customers = read("customer", "custkey", ("mktsegment", "==", "BUILDING"))
    orders = read("orders", "orderkey custkey orderdate shippriority", ("orderdate", "<", day))
    joined = _sales(read, "orderkey", ("shipdate", ">", day)).merge(orders.merge(customers))
    totals = joined.groupby(["orderkey", "orderdate", "shippriority"]).revenue.sum().reset_index()
    return totals.nlargest(10, "revenue")[["orderkey", "revenue", "orderdate", "shippriority"]]


def _q5(read: Read) -> Any:
    region = read("region", "regionkey", ("name", "==", "ASIA"))
    nations = read("nation", "nationkey regionkey name").merge(region)
    customers = read("customer", "custkey nationkey").merge(nations[["nationkey"]])
    year = _during("orderdate", date(1994, 1, 1), date(1995, 1, 1))
    orders = read("orders", "orderkey custkey", *year).merge(customers)
    joined = _sales(read, "orderkey suppkey").merge(orders)
    joined = joined.merge(read("supplier", "suppkey nationkey").merge(nations))
    return (
        joined.groupby("name").revenue.sum().reset_index().sort_values("revenue", ascending=False)
    )


def _q9(read: Read) -> Any:
    parts = read("part", "partkey name")
    parts = parts[parts.name.str.contains("green", regex=False)][["partkey"]]
    suppliers = read("supplier", "suppkey nationkey").merge(read("nation", "nationkey name"))
    supplies = read("partsupp", "partkey suppkey supplycost").merge(parts).merge(suppliers)
    joined = _sales(read, "orderkey partkey suppkey quantity").merge(supplies)
    joined = joined.assign(profit=joined.revenue - joined.supplycost * joined.quantity)
    joined = read("orders", "orderkey orderdate").merge(joined[["orderkey", "name", "profit"]])
    totals = joined.assign(year=joined.orderdate.dt.year).groupby(["name", "year"]).profit.sum()
    return totals.reset_index().sort_values(["name", "year"], ascending=[True, False])


def _q10(read: Read) -> Any:
    quarter = _during("orderdate", date(1993, 10, 1), date(1994, 1, 1))
    returned = _sales(read, "orderkey", ("returnflag", "==", "R"))
    lost = returned.merge(read("orders", "orderkey custkey", *quarter))
    top = lost.groupby("custkey").revenue.sum().reset_index().nlargest(20, "revenue")
    customers = read("customer", "custkey name acctbal nationkey address phone comment").merge(top)
    joined = customers.merge(read("nation", "nationkey name").rename(columns={"name": "nation"}))
    columns = ["custkey", "name", "revenue", "acctbal", "nation", "address", "phone", "comment"]
    return joined[columns].nlargest(20, "revenue")


def _q12(read: Read) -> Any:
    year = _during("receiptdate", date(1994, 1, 1), date(1995, 1, 1))
    columns = "orderkey shipmode shipdate commitdate receiptdate"
    items = read("lineitem", columns, ("shipmode", "in", ["MAIL", "SHIP"]), *year)
    items = items[(items.commitdate < items.receiptdate) & (items.shipdate < items.commitdate)]
    joined = read("orders", "orderkey orderpriority").merge(items[["orderkey", "shipmode"]])
    high = joined.orderpriority.isin(["1-URGENT", "2-HIGH"]).astype("int64")
    totals = joined.assign(high=high, low=1 - high).groupby("shipmode")[["high", "low"]].sum()
    return totals.reset_index().sort_values("shipmode")


def _q14(read: Read) -> Any:
    month = _during("shipdate", date(1995, 9, 1), date(1995, 10, 1))
    joined = _sales(read, "partkey", *month).merge(read("part", "partkey type"))
    promoted = joined.revenue.where(joined.type.str.startswith("PROMO"), 0.0)
    sums = joined.assign(promoted=promoted)[["promoted", "revenue"]].sum().compute()
    return (100 * sums[["promoted"]] / sums["revenue"]).to_frame("share")


QUERIES = {3: _q3, 5: _q5, 9: _q9, 10: _q10, 12: _q12, 14: _q14}
