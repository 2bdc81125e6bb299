"""The TPC-H queries for Polars: as SQL, which it plans well, or by hand where that is faster."""

from datetime import date
from types import SimpleNamespace as Tables

import polars as pl
from polars import col as c

from experiments.peers.queries import Tpch


def query(tpch: Tpch, scans: dict[str, pl.LazyFrame]) -> pl.LazyFrame:
    if tpch.number in _BY_HAND:
        return _BY_HAND[tpch.number](Tables(**scans))
    return pl.SQLContext(scans).execute(tpch.sql)


def _suppliers(t: Tables, nation: str) -> pl.LazyFrame:
    chosen = t.nation.filter(c.n_name == nation)
    return t.supplier.join(chosen, left_on="s_nationkey", right_on="n_nationkey")


def _q2(t: Tables) -> pl.LazyFrame:
    europe = t.region.filter(c.r_name == "EUROPE")
    nations = t.nation.join(europe, left_on="n_regionkey", right_on="r_regionkey")
    leading = ["s_acctbal", "s_name", "n_name", "p_partkey"]
    return (
        t.part.filter(c.p_size == 15, c.p_type.str.ends_with("BRASS"))
        .join(t.partsupp, left_on="p_partkey", right_on="ps_partkey")
        .join(t.supplier, left_on="ps_suppkey", right_on="s_suppkey")
        .join(nations, left_on="s_nationkey", right_on="n_nationkey")
        .filter(c.ps_supplycost == c.ps_supplycost.min().over("p_partkey"))
        .select(*leading, "p_mfgr", "s_address", "s_phone", "s_comment")
        .sort("s_acctbal", "n_name", "s_name", "p_partkey", descending=[True, False, False, False])
        .head(100)
    )


def _q4(t: Tables) -> pl.LazyFrame:
    late = t.lineitem.filter(c.l_commitdate < c.l_receiptdate)
    return (
        t.orders.filter(c.o_orderdate.is_between(date(1993, 7, 1), date(1993, 9, 30)))
        .join(late, left_on="o_orderkey", right_on="l_orderkey", how="semi")
        .group_by("o_orderpriority")
        .len()
        .sort("o_orderpriority")
    )


def _q11(t: Tables) -> pl.LazyFrame:
    return (
        _suppliers(t, "GERMANY")
        .join(t.partsupp, left_on="s_suppkey", right_on="ps_suppkey")
        .group_by("ps_partkey")
        .agg(value=(c.ps_supplycost * c.ps_availqty).sum())
        .filter(c.value > c.value.sum().cast(pl.Float64) * 0.0001)
        .sort("value", descending=True)
    )


def _q16(t: Tables) -> pl.LazyFrame:
    criticised = t.supplier.filter(c.s_comment.str.contains("Customer.*Complaints"))
    return (
        t.part.filter(c.p_brand != "Brand#45", ~c.p_type.str.starts_with("MEDIUM POLISHED"))
        .filter(c.p_size.is_in([49, 14, 23, 45, 19, 3, 36, 9]))
        .join(t.partsupp, left_on="p_partkey", right_on="ps_partkey")
        .join(criticised, left_on="ps_suppkey", right_on="s_suppkey", how="anti")
        .group_by("p_brand", "p_type", "p_size")
        .agg(count=c.ps_suppkey.n_unique())
        .sort("count", "p_brand", "p_type", "p_size", descending=[True, False, False, False])
    )


def _q17(t: Tables) -> pl.LazyFrame:
    return (
        t.part.filter(c.p_brand == "Brand#23", c.p_container == "MED BOX")
        .join(t.lineitem, left_on="p_partkey", right_on="l_partkey")
        .filter(c.l_quantity < 0.2 * c.l_quantity.mean().over("p_partkey"))
        .select(pl.when(pl.len() > 0).then(c.l_extendedprice.sum().cast(pl.Float64) / 7))
    )


def _q18(t: Tables) -> pl.LazyFrame:
    return (
        t.lineitem.group_by("l_orderkey")
        .agg(c.l_quantity.sum())
        .filter(c.l_quantity > 300)
        .join(t.orders, left_on="l_orderkey", right_on="o_orderkey")
        .join(t.customer, left_on="o_custkey", right_on="c_custkey")
        .select("c_name", "o_custkey", "l_orderkey", "o_orderdate", "o_totalprice", "l_quantity")
        .sort("o_totalprice", "o_orderdate", descending=[True, False])
        .head(100)
    )


def _q21(t: Tables) -> pl.LazyFrame:
    late = c.l_receiptdate > c.l_commitdate
    return (
        _suppliers(t, "SAUDI ARABIA")
        .join(t.lineitem.filter(late), left_on="s_suppkey", right_on="l_suppkey")
        .join(t.orders.filter(c.o_orderstatus == "F"), left_on="l_orderkey", right_on="o_orderkey")
        .select("s_name", "s_suppkey", "l_orderkey", "l_linenumber")
        .join(t.lineitem.select("l_orderkey", "l_suppkey", late=late), on="l_orderkey")
        .filter(c.l_suppkey != c.s_suppkey)
        .group_by("s_name", "l_orderkey", "l_linenumber")
        .agg(c.late.any())
        .filter(~c.late)
        .group_by("s_name")
        .len()
        .sort("len", "s_name", descending=[True, False])
        .head(100)
    )


def _q22(t: Tables) -> pl.LazyFrame:
    return (
        t.customer.with_columns(code=c.c_phone.str.slice(0, 2))
        .filter(c.code.is_in(["13", "31", "23", "29", "30", "18", "17"]))
        .filter(c.c_acctbal > c.c_acctbal.filter(c.c_acctbal > 0).mean())
        .join(t.orders, left_on="c_custkey", right_on="o_custkey", how="anti")
        .group_by("code")
        .agg(pl.len(), c.c_acctbal.sum())
        .sort("code")
    )


_BY_HAND = {2: _q2, 4: _q4, 11: _q11, 16: _q16, 17: _q17, 18: _q18, 21: _q21, 22: _q22}
