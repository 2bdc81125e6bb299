"""Cases that join engines get wrong, each under every method that its join allows."""

import datetime
import math
import random
from decimal import Decimal

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from oracle import assert_matches_duckdb, assert_same_rows, rows

import dxjoin as dx

METHODS = ("auto", "shuffle", "broadcast", "bloom")
ORDERS = ("auto", "naive", "greedy", "dp")


def methods_for(how):
    return ("auto", "shuffle") if how == "full" else METHODS


pytestmark = pytest.mark.usefixtures("both_paths")


@pytest.fixture(params=METHODS)
def method(request):
    return request.param


@pytest.fixture
def files(tmp_path):
    """Writes each part as one file of a table, and scans the table."""

    def write(name, *parts):
        (tmp_path / name).mkdir()
        for number, part in enumerate(parts):
            table = part if isinstance(part, pa.Table) else pa.table({"k": part})
            pq.write_table(table, tmp_path / name / f"{number}.parquet")
        return dx.scan(tmp_path / name)

    return write


def keys(values, type=None):
    return dx.scan(pa.table({"k": pa.array(values, type)}))


def check(query, method, expected):
    """The query gives these rows in one partition, and in many."""
    expected = [row if isinstance(row, tuple) else (row,) for row in expected]
    assert_same_rows(query.options(method=method), expected)
    assert_same_rows(query.options(method=method, partition_rows=2, buckets=3), expected)


def test_timestamp_units(method):
    days = [datetime.datetime(2024, 1, day) for day in range(1, 9)]
    check(keys(days, pa.timestamp("ms")).join(keys(days, pa.timestamp("ns")), on="k"), method, days)


def test_dates_zones_and_decimal_scales(method):
    day, noon = datetime.date(2024, 1, 1), datetime.datetime(2024, 1, 2, 12)
    moments = keys([datetime.datetime(2024, 1, 1), noon])
    check(keys([day, noon.date()]).join(moments, on="k"), method, [day])
    tokyo, utc = (
        keys([0, 1], pa.timestamp("s", "Asia/Tokyo")),
        keys([1000], pa.timestamp("ms", "UTC")),
    )
    assert tokyo.join(utc, on="k").options(method=method).count() == 1
    coarse, fine = (
        keys([Decimal("1.5"), Decimal("2.0")]),
        keys([Decimal("1.500"), Decimal("2.001")]),
    )
    check(coarse.join(fine, on="k"), method, [Decimal("1.5")])


NULL_KEY_ROWS = {
    "inner": ["a"],
    "left": ["a", None, None, "b"],
    "right": [None, "a", None, "c"],
    "full": ["a", "b", "c", None, None, None, None],
    "semi": ["a"],
    "anti": [None, None, "b"],
}


@pytest.mark.parametrize("how", NULL_KEY_ROWS)
def test_null_keys_match_nothing(how):
    query = keys(["a", None, None, "b"]).join(keys([None, "a", None, "c"]), on="k", how=how)
    for method in methods_for(how):
        check(query, method, NULL_KEY_ROWS[how])


def test_nulls_equal_does_not_match_a_value_lost_in_a_cast(method):
    left, right = keys([1.0, 1.5, None]), keys([1, None])
    query = left.join(right, left_on="k", right_on="k", nulls_equal=True)
    check(query, method, [(1.0, 1), (None, None)])
    both_lossy = keys([-1, None], pa.int64()).join(
        keys([2**63, None], pa.uint64()), on="k", nulls_equal=True
    )
    check(both_lossy, method, [None])


def test_nullable_big_integers(method):
    left, right = keys([2**53 + 1, None]), keys([2**53])
    check(left.join(right, on="k"), method, [])
    kept = left.join(right, on="k", how="left").options(method=method)
    assert kept.schema.field("k").type == pa.int64()
    assert kept.to_pandas()["k"].dropna().tolist() == [2**53 + 1]


def test_integer_and_float(method):
    query = keys([1, 2, 3, 4, 5, 6]).join(keys([1.0, 2.0, 3.0, 4.0, 5.0, 6.5]), on="k")
    check(query, method, [1, 2, 3, 4, 5])
    check(keys([2**53 + 1]).join(keys([2.0**53]), on="k"), method, [])


def test_negative_integers(method):
    check(keys([-1, -2, 3], pa.int32()).join(keys([-2, 3, 2**32 - 1]), on="k"), method, [-2, 3])


def test_signed_and_unsigned(method):
    left, right = keys([2**60, 2**60 + 1, -1]), keys([2**60 + 1, 2**64 - 1], pa.uint64())
    check(left.join(right, on="k"), method, [2**60 + 1])
    composite = left.with_columns(j="'x'").join(right.with_columns(j="'x'"), on=["k", "j"])
    check(composite, method, [(2**60 + 1, "x")])


def test_a_full_join_merges_keys_of_two_types_without_loss():
    left, right = keys([-1, 5]), keys([5, 2**64 - 1], pa.uint64())
    check(left.join(right, on="k", how="full"), "auto", [-1, 5, 2**64 - 1])


def test_zeros_and_nan(method):
    query = keys([0.0, math.nan, None]).join(keys([-0.0, -math.nan, None]), on="k")
    check(query, method, [0.0, math.nan])


def test_dictionaries(files, method):
    left = files("a", *(pa.array(part).dictionary_encode() for part in (["x", "y"], ["y", "z"])))
    check(left.join(files("b", pa.array(["z", "x"]).dictionary_encode()), on="k"), method, "xz")


@pytest.mark.parametrize("buckets", [127, 128, 129, 256, 257])
def test_bucket_counts(buckets, method):
    even = keys(range(0, 5000, 2)).with_columns(v="k")
    query = keys(range(5000)).join(even, on="k", how="left").options(method=method, buckets=buckets)
    assert sorted(rows(query)) == [(k, None if k % 2 else k) for k in range(5000)]


@pytest.mark.parametrize(
    ("how", "expected"),
    [("left", [1, 1, 9]), ("semi", [1]), ("anti", [9]), ("full", [1, 1, 2, 3, 4, 9])],
)
def test_small_preserved_side(files, how, expected):
    query = files("a", [1, 9]).join(files("b", [1, 2], [1, 3], [4]), on="k", how=how)
    for method in methods_for(how):
        check(query, method, expected)


def test_hashes_agree_across_processes(files, client, method):
    assert len(set(client.run(hash, "key").values())) == 2
    names = [f"key {i}" for i in range(600)]
    query = files("a", names[:300], names[300:]).join(files("b", names[::2], names[1::2]), on="k")
    result = query.options(method=method, partition_rows=100, buckets=4)
    assert_same_rows(result, [(name,) for name in names])


@pytest.mark.parametrize("order", ORDERS)
def test_outer_join_order(order, method):
    b = pa.table({"k": [1, 2], "j": [10, 20]})
    query = keys([1, 2]).join(b, on="k", how="left").join(pa.table({"j": [10]}), on="j")
    check(query.options(order=order), method, [(1, 10)])


@pytest.mark.parametrize("order", ORDERS)
def test_name_clashes(order, method):
    a, b, d = (pa.table({"k": [1], "v": [value]}) for value in "abd")
    c = pa.table({"k": [1], "v": ["c"], "v_right": ["c2"], "_partition": ["c3"]})
    query = dx.scan(a).join(b, on="k").join(c, on="k").join(dx.scan(d, name="d"), on="k")
    [row] = query.options(order=order, method=method).to_arrow().to_pylist()
    assert row == {
        "k": 1,
        "v": "a",
        "v_right": "b",
        "v_right_2": "c",
        "v_right_right": "c2",
        "_partition": "c3",
        "v_d": "d",
    }


def test_nested_payload(files, method):
    payload = pa.table(
        {
            "k": [1, 2],
            "list": [[1, None], None],
            "struct": [{"a": 1, "b": "x"}, None],
            "map": pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int64())),
            "nothing": pa.nulls(2),
        }
    )
    first, second = rows(payload)
    query = keys([1, 1, 2, 3]).join(files("payload", payload), on="k", how="left")
    check(query, method, [first, first, second, (3, None, None, None, None)])


@pytest.mark.parametrize("how", ["inner", "left", "right", "full", "semi", "anti"])
def test_empty_inputs(files, how):
    full = pa.table({"k": [1, 2], "v": ["a", "b"]})
    empty = full.slice(0, 0)
    tables = [(files("none", empty), empty), (files("some", empty, full, empty), full)]
    for left, a in tables:
        for right, b in tables:
            query = left.join(right, on="k", how=how)
            for method in methods_for(how):
                result = query.options(method=method, partition_rows=1).to_arrow()
                assert result.schema == query.schema
                assert_matches_duckdb(result, f"select * from a {how} join b using (k)", a=a, b=b)


@pytest.mark.parametrize("how", ["left", "right", "anti", "full"])
def test_filters_do_not_travel_to_a_kept_side(files, how):
    big, small = pa.table({"k": range(3000)}), pa.table({"k": [5, 7, -1]})
    a, b = (small, big) if how == "right" else (big, small)
    query = files("a", a).join(files("b", b), on="k", how=how)
    for method in methods_for(how):
        sql = f"select * from a {how} join b using (k)"
        assert_matches_duckdb(query.options(method=method, reduce=True), sql, a=a, b=b)


def test_filters_do_not_cross_a_limit(files, method):
    first = files("a", list(range(3000))).sort("k").limit(10)
    for reduce in (True, False):
        query = first.join(keys([5, 2000]), on="k").options(method=method, reduce=reduce)
        assert rows(query) == [(5,)]


def test_validate_sees_rows_that_a_filter_or_join_would_drop(files, method):
    right = files("b", [1, 7, 7, None, None])
    query = keys([1]).join(right, on="k", validate="m:1").filter("k = 1")
    with pytest.raises(dx.ValidationError, match="7") as raised:
        query.options(method=method, reduce=True).to_arrow()
    assert "null" not in str(raised.value).lower()


def test_input_whose_order_differs_each_time(method):
    frame = dd.from_pandas(pd.DataFrame({"k": range(400), "v": range(400)}), npartitions=4)
    unstable = frame.map_partitions(
        lambda part: part.sample(frac=1, random_state=random.getrandbits(32)), meta=frame._meta
    )
    query = dx.scan(unstable).join(keys(range(0, 400, 40)), on="k")
    assert_same_rows(query.options(method=method, reduce=True), [(k, k) for k in range(0, 400, 40)])
