"""The Python calls: names, errors at the call that causes them, and outputs."""

import subprocess
import sys

import dask
import dask.dataframe as dd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from oracle import assert_same_rows, rows

import dxjoin as dx

A = dx.scan(pa.table({"k": [1, 2, None], "v": [10, 20, 30]}), name="a")
B = dx.scan(pa.table({"K": [2, 3], "v": [15, 5], "s": ["x", "y"]}), name="b")


def test_sql_stays_a_function_when_its_subpackage_is_imported():
    code = "import dxjoin as dx, dxjoin.sql.relation; assert callable(dx.sql); from dxjoin import *"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_keys_and_clashing_names():
    assert A.join(B, on="k").columns == ["k", "v", "v_b", "s"]
    assert A.join(B, left_on="k", right_on="k").columns == ["k", "v", "K_b", "v_b", "s"]
    assert A.join(B, on="k", suffix="2").columns == ["k", "v", "v2", "s"]
    assert A.join(B, on="k", how="anti").columns == ["k", "v"]


def test_hidden_columns_are_reached_through_their_table():
    joined = A.join(B, on="k", how="full")
    assert_same_rows(
        joined.select("k", left_key="a.k", right_key="b.k", other="b.v"),
        [(1, 1, None, None), (2, 2, 2, 15), (3, None, 3, 5), (None, None, None, None)],
    )
    assert joined.drop("b.v").rename({"a.v": "mine"}).columns == ["k", "mine", "s"]


@pytest.mark.parametrize("condition", ["a.v > b.v", "v > v_b", "left.v > right.v"])
def test_conditions(condition):
    assert_same_rows(A.join(B, on="k", condition=condition), [(2, 20, 15, "x")])
    assert A.join(B, condition=condition).count() == 5


def test_a_self_join():
    pairs = A.alias("x").join(A.alias("y"), condition="x.k < y.k")
    assert pairs.to_arrow().to_pylist() == [{"k": 1, "v": 10, "k_y": 2, "v_y": 20}]


def test_a_merged_key_is_never_rounded():
    floats = pa.table({"k": [2.0, 2.5]})
    assert_same_rows(A.select("k").join(floats, on="k", how="full"), [(1,), (2,), (2.5,), (None,)])
    with pytest.raises(dx.ValidationError, match=str(2**53 + 1)):
        dx.scan(pa.table({"k": [2**53 + 1]})).join(floats, on="k", how="full").to_arrow()


def test_chain_keeps_each_key_once_and_every_value():
    tables = [pa.table({"a": [i], "n": [f"t{i}"], "b": [i + 1]}) for i in range(3)]
    assert rows(dx.chain(tables)) == [(0, "t0", 1, "t1", 2, "t2", 3)]
    assert rows(dx.chain([tables[0], pa.table({"only": [1]}), tables[1]])) == [
        (0, "t0", 1, "t1", 2)
    ]


def test_concat_matches_names_and_widens_types():
    narrow = pa.table({"v": pa.array([7], pa.int8()), "k": pa.nulls(1)})
    stacked = dx.concat([narrow, B])
    assert stacked.schema == pa.schema({"v": pa.int64(), "k": pa.int64(), "s": pa.string()})
    assert_same_rows(stacked, [(7, None, None), (15, 2, "x"), (5, 3, "y")])


def test_columns_with_awkward_names():
    table = dx.scan(pa.table({"a b": [1], "a.b": [2], "select": [3], "self": [4]}))
    query = table.join(table, on=["a b", "a.b"]).with_columns(self='"a.b" + 1')
    assert rows(query.select("a b", "select", "self").sort("a b")) == [(1, 3, 3)]


def test_with_columns_reads_the_old_values():
    assert_same_rows(B.with_columns(k="v", v="k").drop("s"), [(15, 2), (5, 3)])


def test_sort_limit_distinct_and_aggregates():
    assert rows(A.sort("k", descending=True).select("v")) == [(20,), (10,), (30,)]
    assert rows(A.sort("-k", nulls_last=False).limit(1, offset=1)) == [(2, 20)]
    assert dx.concat([A, A]).distinct().count() == 3
    assert rows(A.agg(mean="sum(v) / count(*)")) == [(20.0,)]
    assert_same_rows(A.group_by(big="v > 10").agg(n="count(k)"), [(False, 1), (True, 1)])


@pytest.mark.parametrize(
    ("rule", "side"), [("1:m", "left"), ("m:1", "right"), ("1:1", "(left|right)")]
)
def test_validate(rule, side):
    assert A.join(B, on="k", validate=rule).count() == 1
    twice = dx.concat([B, B.filter("k = 3")])
    with pytest.raises(dx.ValidationError, match=f"(?s){side} side.*3"):
        twice.join(twice, on="k", validate=rule).count()


def test_options_carry_through_joins_and_sql():
    joined = A.options(order="dp", seed=1).join(B.options(method="bloom", seed=2), on="k")
    with dask.config.set({"dxjoin.sample-fraction": 0.5}):
        for query in (joined, dx.sql("from t", t=joined), dx.concat([joined, A])):
            found = query.settings
            assert (found.order, found.method, found.seed) == ("dp", "bloom", 1)
            assert found.sample_fraction == 0.5


def test_outputs(tmp_path):
    query = A.join(B, on="k", how="left").sort("v")
    assert query.to_parquet(tmp_path / "out").rows == 3
    assert_same_rows(pq.read_table(tmp_path / "out"), query)
    query.to_csv(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "k,v,v_b,s\n1,10,,\n2,20,15,x\n,30,,\n"
    lazy = query.to_dask()
    assert isinstance(lazy, dd.DataFrame)
    assert lazy.compute().reset_index(drop=True).equals(query.to_pandas())
    assert list(query.head(2)["v"]) == [10, 20]
    assert repr(query) == "Query(k BIGINT, v BIGINT, v_b BIGINT, s VARCHAR)"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: A.join(B, left_on="k", right_on="ss"), r"right side \(b\).*Did you mean 's'"),
        (lambda: A.join(B, left_on="k", right_on="s"), r"CAST\(s AS BIGINT\)"),
        (lambda: A.join(B, left_on="k"), "same number"),
        (lambda: A.join(B), "on="),
        (lambda: A.join(B, on="k", how="cross"), "no keys"),
        (lambda: A.join(B, on="k", how="outer"), "full"),
        (lambda: A.join(B, on="k", how="full", method="bloom"), "full join"),
        (lambda: A.join(B, on="k", validate="one"), "1:1"),
        (lambda: A.select("k", "k"), "two columns named 'k'"),
        (lambda: A.select("vv"), "Did you mean 'v'"),
        (lambda: A.rename(k="v"), "two columns named 'v'"),
        (lambda: A.drop("k", "v"), "no columns"),
        (lambda: A.filter(True), "SQL text"),
        (lambda: A.sort("k", descending=[True, False]), "each key"),
        (lambda: A.limit(-1), "0 or more"),
        (lambda: A.options(oder="dp"), "Did you mean 'order'"),
        (lambda: dx.concat([A, B.select(v="s")]), "CAST"),
        (lambda: dx.chain("a.parquet"), "list"),
        (lambda: dx.sql("from flight", flights=A), "Did you mean 'flights'"),
    ],
)
def test_mistakes_are_reported_by_the_call_that_makes_them(build, message):
    with pytest.raises(dx.DxjoinError, match=message):
        build()
