"""The twenty TPC-H queries that have a join, as a user of Dask DataFrame would write them.

Each filters its tables, merges them, and leaves it to Dask to read only the columns it needs.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Any

import dask.dataframe as dd
import pandas as pd

Read = Callable[[str], dd.DataFrame]


def _during(frame: Any, column: str, start: str, **length: int) -> Any:
    first = pd.Timestamp(start)
    return frame[(frame[column] >= first) & (frame[column] < first + pd.DateOffset(**length))]


def _with_revenue(items: Any) -> Any:
    return items.assign(revenue=items.l_extendedprice * (1 - items.l_discount))


def _nations_of(read: Read, name: str) -> Any:
    region = read("region")
    region = region[region.r_name == name]
    return read("nation").merge(region, left_on="n_regionkey", right_on="r_regionkey")


def _suppliers_in(read: Read, name: str) -> Any:
    nation = read("nation")
    nation = nation[nation.n_name == name]
    return read("supplier").merge(nation, left_on="s_nationkey", right_on="n_nationkey")


def q2(read: Read) -> Any:
    part = read("part")
    part = part[(part.p_size == 15) & part.p_type.str.endswith("BRASS")]
    offers = (
        _nations_of(read, "EUROPE")
        .merge(read("supplier"), left_on="n_nationkey", right_on="s_nationkey")
        .merge(read("partsupp"), left_on="s_suppkey", right_on="ps_suppkey")
        .merge(part, left_on="ps_partkey", right_on="p_partkey")
    )
    least = offers.groupby("p_partkey").ps_supplycost.min().reset_index()
    best = offers.merge(least, on=["p_partkey", "ps_supplycost"])
    shown = best[["s_acctbal", "s_name", "n_name", "p_partkey", "p_mfgr", "s_address", "s_phone"]]
    by = ["s_acctbal", "n_name", "s_name", "p_partkey"]
    return shown.sort_values(by, ascending=[False, True, True, True]).head(100, compute=False)


def q3(read: Read) -> Any:
    customer, orders, items = read("customer"), read("orders"), read("lineitem")
    day = datetime(1995, 3, 15)
    joined = (
        customer[customer.c_mktsegment == "BUILDING"]
        .merge(orders[orders.o_orderdate < day], left_on="c_custkey", right_on="o_custkey")
        .merge(items[items.l_shipdate > day], left_on="o_orderkey", right_on="l_orderkey")
    )
    groups = _with_revenue(joined).groupby(["l_orderkey", "o_orderdate", "o_shippriority"])
    totals = groups.revenue.sum().reset_index()
    ranked = totals.sort_values(["revenue", "o_orderdate"], ascending=[False, True])
    return ranked.head(10, compute=False)


def q4(read: Read) -> Any:
    items = read("lineitem")
    late = items[items.l_commitdate < items.l_receiptdate]
    orders = _during(read("orders"), "o_orderdate", "1993-07-01", months=3)
    orders = orders.merge(late, how="leftsemi", left_on="o_orderkey", right_on="l_orderkey")
    counts = orders.groupby("o_orderpriority").size().to_frame("order_count")
    return counts.reset_index().sort_values("o_orderpriority")


def q5(read: Read) -> Any:
    orders = _during(read("orders"), "o_orderdate", "1994-01-01", years=1)
    joined = (
        _nations_of(read, "ASIA")
        .merge(read("customer"), left_on="n_nationkey", right_on="c_nationkey")
        .merge(orders, left_on="c_custkey", right_on="o_custkey")
        .merge(read("lineitem"), left_on="o_orderkey", right_on="l_orderkey")
        .merge(
            read("supplier"),
            left_on=["l_suppkey", "n_nationkey"],
            right_on=["s_suppkey", "s_nationkey"],
        )
    )
    totals = _with_revenue(joined).groupby("n_name").revenue.sum().reset_index()
    return totals.sort_values("revenue", ascending=False)


def q7(read: Read) -> Any:
    nation = read("nation")
    nation = nation[nation.n_name.isin(["FRANCE", "GERMANY"])][["n_nationkey", "n_name"]]
    sellers = read("supplier").merge(nation, left_on="s_nationkey", right_on="n_nationkey")
    buyers = read("customer").merge(nation, left_on="c_nationkey", right_on="n_nationkey")
    orders = read("orders").merge(buyers, left_on="o_custkey", right_on="c_custkey")
    joined = (
        _during(read("lineitem"), "l_shipdate", "1995-01-01", years=2)
        .merge(sellers, left_on="l_suppkey", right_on="s_suppkey")
        .merge(orders, left_on="l_orderkey", right_on="o_orderkey", suffixes=("_supp", "_cust"))
    )
    joined = _with_revenue(joined[joined.n_name_supp != joined.n_name_cust])
    joined["l_year"] = joined.l_shipdate.dt.year
    by = ["n_name_supp", "n_name_cust", "l_year"]
    return joined.groupby(by).agg({"revenue": "sum"}).reset_index().sort_values(by)


def q8(read: Read) -> Any:
    part = read("part")
    buyers = read("customer").merge(
        _nations_of(read, "AMERICA")[["n_nationkey"]], left_on="c_nationkey", right_on="n_nationkey"
    )
    orders = _during(read("orders"), "o_orderdate", "1995-01-01", years=2)
    joined = (
        part[part.p_type == "ECONOMY ANODIZED STEEL"]
        .merge(read("lineitem"), left_on="p_partkey", right_on="l_partkey")
        .merge(orders, left_on="l_orderkey", right_on="o_orderkey")
        .merge(buyers[["c_custkey"]], left_on="o_custkey", right_on="c_custkey")
        .merge(read("supplier"), left_on="l_suppkey", right_on="s_suppkey")
        .merge(read("nation"), left_on="s_nationkey", right_on="n_nationkey")
    )
    joined = _with_revenue(joined)
    joined["o_year"] = joined.o_orderdate.dt.year
    joined["brazil"] = joined.revenue.where(joined.n_name == "BRAZIL", 0)
    totals = joined.groupby("o_year")[["brazil", "revenue"]].sum().reset_index()
    totals["mkt_share"] = totals.brazil / totals.revenue
    return totals[["o_year", "mkt_share"]].sort_values("o_year")


def q9(read: Read) -> Any:
    part = read("part")
    joined = (
        part[part.p_name.str.contains("green")]
        .merge(read("partsupp"), left_on="p_partkey", right_on="ps_partkey")
        .merge(read("supplier"), left_on="ps_suppkey", right_on="s_suppkey")
        .merge(read("nation"), left_on="s_nationkey", right_on="n_nationkey")
        .merge(
            read("lineitem"),
            left_on=["ps_partkey", "ps_suppkey"],
            right_on=["l_partkey", "l_suppkey"],
        )
        .merge(read("orders"), left_on="l_orderkey", right_on="o_orderkey")
    )
    joined = _with_revenue(joined)
    joined["profit"] = joined.revenue - joined.ps_supplycost * joined.l_quantity
    joined["o_year"] = joined.o_orderdate.dt.year
    totals = joined.groupby(["n_name", "o_year"]).profit.sum().reset_index()
    return totals.sort_values(["n_name", "o_year"], ascending=[True, False])


def q10(read: Read) -> Any:
    items = read("lineitem")
    joined = (
        _during(read("orders"), "o_orderdate", "1993-10-01", months=3)
        .merge(items[items.l_returnflag == "R"], left_on="o_orderkey", right_on="l_orderkey")
        .merge(read("customer"), left_on="o_custkey", right_on="c_custkey")
        .merge(read("nation"), left_on="c_nationkey", right_on="n_nationkey")
    )
    by = ["c_custkey", "c_name", "c_acctbal", "c_phone", "n_name", "c_address", "c_comment"]
    return _with_revenue(joined).groupby(by).revenue.sum().reset_index().nlargest(20, "revenue")


def q11(read: Read) -> Any:
    stock = read("partsupp").merge(
        _suppliers_in(read, "GERMANY"), left_on="ps_suppkey", right_on="s_suppkey"
    )
    stock["value"] = stock.ps_supplycost * stock.ps_availqty
    # The benchmark's share is 0.0001 over the scale, and each unit of scale has 10,000 suppliers.
    least = stock.value.sum() / len(read("supplier"))
    totals = stock.groupby("ps_partkey").value.sum().reset_index()
    return totals[totals.value > least].sort_values("value", ascending=False)


def q12(read: Read) -> Any:
    items = _during(read("lineitem"), "l_receiptdate", "1994-01-01", years=1)
    items = items[
        items.l_shipmode.isin(["MAIL", "SHIP"])
        & (items.l_commitdate < items.l_receiptdate)
        & (items.l_shipdate < items.l_commitdate)
    ]
    joined = read("orders").merge(items, left_on="o_orderkey", right_on="l_orderkey")
    urgent = joined.o_orderpriority.isin(["1-URGENT", "2-HIGH"])
    joined = joined.assign(high=urgent.astype("int64"), low=(~urgent).astype("int64"))
    totals = joined.groupby("l_shipmode").agg({"high": "sum", "low": "sum"})
    return totals.reset_index().sort_values("l_shipmode")


def q13(read: Read) -> Any:
    orders = read("orders")
    orders = orders[~orders.o_comment.str.contains("special.*requests")]
    joined = read("customer").merge(orders, how="left", left_on="c_custkey", right_on="o_custkey")
    counts = joined.groupby("c_custkey").o_orderkey.count().to_frame("c_count")
    spread = counts.groupby("c_count").size().to_frame("custdist").reset_index()
    return spread.sort_values(["custdist", "c_count"], ascending=False)


def q14(read: Read) -> Any:
    items = _during(read("lineitem"), "l_shipdate", "1995-09-01", months=1)
    joined = _with_revenue(items.merge(read("part"), left_on="l_partkey", right_on="p_partkey"))
    promoted = joined.revenue.where(joined.p_type.str.startswith("PROMO"), 0)
    return 100 * promoted.sum() / joined.revenue.sum()


def q15(read: Read) -> Any:
    items = _with_revenue(_during(read("lineitem"), "l_shipdate", "1996-01-01", months=3))
    totals = items.groupby("l_suppkey").revenue.sum().reset_index()
    joined = read("supplier").merge(totals, left_on="s_suppkey", right_on="l_suppkey")
    best = joined[joined.revenue == totals.revenue.max()]
    return best[["s_suppkey", "s_name", "s_address", "s_phone", "revenue"]].sort_values("s_suppkey")


def q16(read: Read) -> Any:
    part, supplier = read("part"), read("supplier")
    part = part[
        (part.p_brand != "Brand#45")
        & ~part.p_type.str.startswith("MEDIUM POLISHED")
        & part.p_size.isin([49, 14, 23, 45, 19, 3, 36, 9])
    ]
    blamed = supplier[supplier.s_comment.str.contains("Customer.*Complaints")][["s_suppkey"]]
    offers = read("partsupp").merge(blamed, how="left", left_on="ps_suppkey", right_on="s_suppkey")
    joined = offers[offers.s_suppkey.isna()].merge(part, left_on="ps_partkey", right_on="p_partkey")
    by = ["p_brand", "p_type", "p_size"]
    counts = joined.groupby(by).ps_suppkey.nunique().to_frame("supplier_cnt").reset_index()
    return counts.sort_values(["supplier_cnt", *by], ascending=[False, True, True, True])


def q17(read: Read) -> Any:
    part = read("part")
    part = part[(part.p_brand == "Brand#23") & (part.p_container == "MED BOX")]
    joined = read("lineitem").merge(part, left_on="l_partkey", right_on="p_partkey")
    usual = joined.groupby("l_partkey").l_quantity.mean().to_frame("usual").reset_index()
    joined = joined.merge(usual, on="l_partkey")
    return joined[joined.l_quantity < 0.2 * joined.usual].l_extendedprice.sum() / 7


def q18(read: Read) -> Any:
    items = read("lineitem")
    sizes = items.groupby("l_orderkey").l_quantity.sum().reset_index()
    joined = (
        read("orders")
        .merge(sizes[sizes.l_quantity > 300], left_on="o_orderkey", right_on="l_orderkey")
        .merge(read("customer"), left_on="o_custkey", right_on="c_custkey")
    )
    shown = ["c_name", "c_custkey", "o_orderkey", "o_orderdate", "o_totalprice", "l_quantity"]
    ranked = joined[shown].sort_values(["o_totalprice", "o_orderdate"], ascending=[False, True])
    return ranked.head(100, compute=False)


def q19(read: Read) -> Any:
    items = read("lineitem")
    by_air = items.l_shipmode.isin(["AIR", "AIR REG"])
    items = items[by_air & (items.l_shipinstruct == "DELIVER IN PERSON")]
    joined = items.merge(read("part"), left_on="l_partkey", right_on="p_partkey")

    def like(brand: str, size: str, kinds: str, least: int, largest: int) -> Any:
        return (
            (joined.p_brand == brand)
            & joined.p_container.isin([f"{size} {kind}" for kind in kinds.split()])
            & joined.l_quantity.between(least, least + 10)
            & joined.p_size.between(1, largest)
        )

    wanted = (
        like("Brand#12", "SM", "CASE BOX PACK PKG", 1, 5)
        | like("Brand#23", "MED", "BAG BOX PKG PACK", 10, 10)
        | like("Brand#34", "LG", "CASE BOX PACK PKG", 20, 15)
    )
    return _with_revenue(joined[wanted]).revenue.sum()


def q20(read: Read) -> Any:
    part = read("part")
    items = _during(read("lineitem"), "l_shipdate", "1994-01-01", years=1)
    shipped = items.groupby(["l_partkey", "l_suppkey"]).l_quantity.sum().reset_index()
    stock = (
        read("partsupp")
        .merge(
            part[part.p_name.str.startswith("forest")], left_on="ps_partkey", right_on="p_partkey"
        )
        .merge(shipped, left_on=["ps_partkey", "ps_suppkey"], right_on=["l_partkey", "l_suppkey"])
    )
    spare = stock[stock.ps_availqty > 0.5 * stock.l_quantity][["ps_suppkey"]].drop_duplicates()
    found = _suppliers_in(read, "CANADA").merge(spare, left_on="s_suppkey", right_on="ps_suppkey")
    return found[["s_name", "s_address"]].sort_values("s_name")


def q21(read: Read) -> Any:
    items, orders = read("lineitem"), read("orders")
    late = items[items.l_receiptdate > items.l_commitdate]
    on_order = items.groupby("l_orderkey").l_suppkey.nunique().to_frame("all").reset_index()
    delaying = late.groupby("l_orderkey").l_suppkey.nunique().to_frame("late").reset_index()
    joined = (
        late.merge(_suppliers_in(read, "SAUDI ARABIA"), left_on="l_suppkey", right_on="s_suppkey")
        .merge(orders[orders.o_orderstatus == "F"], left_on="l_orderkey", right_on="o_orderkey")
        .merge(on_order[on_order["all"] > 1], on="l_orderkey")
        .merge(delaying[delaying.late == 1], on="l_orderkey")
    )
    counts = joined.groupby("s_name").size().to_frame("numwait").reset_index()
    ranked = counts.sort_values(["numwait", "s_name"], ascending=[False, True])
    return ranked.head(100, compute=False)


def q22(read: Read) -> Any:
    customer = read("customer")
    customer["cntrycode"] = customer.c_phone.str[:2]
    customer = customer[customer.cntrycode.isin(["13", "31", "23", "29", "30", "18", "17"])]
    rich = customer[customer.c_acctbal > customer[customer.c_acctbal > 0].c_acctbal.mean()]
    buyers = read("orders")[["o_custkey"]].drop_duplicates()
    joined = rich.merge(buyers, how="left", left_on="c_custkey", right_on="o_custkey")
    groups = joined[joined.o_custkey.isna()].groupby("cntrycode")
    totals = groups.agg(numcust=("c_acctbal", "count"), totacctbal=("c_acctbal", "sum"))
    return totals.reset_index().sort_values("cntrycode")


_ALL = (q2, q3, q4, q5, q7, q8, q9, q10, q11, q12, q13, q14, q15, q16, q17, q18, q19, q20, q21, q22)
PROGRAMS = {program.__name__: program for program in _ALL}
