"""As-of joins against pandas.merge_asof and DuckDB's ASOF JOIN."""

import datetime as dt
import random
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from oracle import assert_same_rows, duck, rows

import dxjoin as dx

SPLITS = [{}, {"reduce": True}, {"partition_rows": 16}, {"partition_rows": 20, "buckets": 2}]
TIMES = {
    "integer": (lambda n: n, 2),
    "crowded": (lambda n: n + 2**60 * (n == 7), 2),
    "double": (lambda n: n / 4, 0.5),
    "timestamp": (lambda n: pd.to_datetime(n, unit="s"), pd.Timedelta("2s")),
}


def frame(rng, times, name):
    size, span = rng.choice([0, 3, *[70, 160] * 5]), rng.choice([4, 40, 400])
    keys = np.array([rng.choice([0] * 8 + [1, 2, 3]) for _ in range(size)], np.int64)
    moments = np.array([rng.randrange(span) for _ in range(size)], np.int64)
    text = pd.array([f"key {key}" for key in keys], "str")
    return pd.DataFrame({"t": times(moments), "k": keys, "s": text, name: np.arange(size)})


def check_against_pandas(seed):
    rng = random.Random(seed)
    times, tolerance = TIMES[rng.choice(list(TIMES))]
    left, right = frame(rng, times, "a"), frame(rng, times, "b")
    strict, how = rng.random() < 0.4, rng.choice(["left", "left", "inner", "semi", "anti"])
    shared = {
        "on": "t",
        "by": rng.choice([None, "k", "s", ["k", "s"]]),
        "direction": rng.choice(["backward", "forward", "nearest"]),
        "tolerance": rng.choice([None, tolerance]),
    }
    ordered = (side.sort_values("t", kind="stable") for side in (left, right))
    merged = pd.merge_asof(*ordered, allow_exact_matches=not strict, **shared)
    pairs = [(a, None if pd.isna(b) else int(b)) for a, b in zip(merged.a, merged.b, strict=True)]
    pairs = [pair for pair in pairs if how == "left" or (pair[1] is None) == (how == "anti")]
    names = ["a"] if how in ("semi", "anti") else ["a", "b"]
    options = {
        "method": rng.choice(["auto", "shuffle", "broadcast", "bloom"]),
        **rng.choice(SPLITS),
    }
    query = dx.scan(left).join_asof(right, strict=strict, how=how, **shared).options(**options)
    note = (shared, strict, how, options)
    assert_same_rows(query.select(names), [pair[: len(names)] for pair in pairs], note=note)


@pytest.mark.parametrize("seed", range(120))
def test_random_as_of_joins_with_ties(seed):
    check_against_pandas(seed)


@pytest.mark.parametrize("seed", range(200, 215))
def test_random_as_of_joins_on_the_large_paths(large_paths, seed):
    check_against_pandas(seed)


def test_as_of_joins_on_workers(client):
    for seed in range(300, 306):
        check_against_pandas(seed)


@pytest.mark.parametrize("seed", range(40))
def test_random_as_of_joins_in_sql(seed):
    rng = random.Random(seed)
    value = rng.choice([int, lambda n: np.nan if n == 50 else n / 2, str, Decimal])

    def table(numbers):
        moments = [None if n % 11 == 0 else value(n) for n in numbers]
        return pa.table({"t": moments, "k": [rng.choice([0, 0, 0, 1, None]) for _ in numbers]})

    tables = {"a": table(rng.choices(range(99), k=90)), "b": table(rng.sample(range(99), 70))}
    how, sign = rng.choice(["", "left", "right", "full"]), rng.choice([">=", ">", "<=", "<"])
    sql = f"select * from a asof {how} join b on a.t {sign} b.t{rng.choice(['', ' and a.k = b.k'])}"
    method = rng.choice(["auto", "shuffle"])
    query = dx.sql(sql, tables=tables).options(method=method, **rng.choice(SPLITS))
    assert_same_rows(query, duck(sql, **tables), note=sql)


def test_one_key_larger_than_memory_is_cut_into_ranges():
    rng = np.random.default_rng(0)
    left, right = rng.integers(10**6, size=50_000), rng.integers(10**6, size=200_000)
    query = dx.scan(pa.table({"t": left})).join_asof(pa.table({"t": right, "found": right}), on="t")
    query = query.options(memory_limit="4MB")
    ordered = np.sort(right)
    places = ordered.searchsorted(left, "right")
    found = [int(ordered[place - 1]) if place else None for place in places]
    assert_same_rows(query, list(zip(left.tolist(), found, strict=True)))
    assert next(s for s in query.explain(analyze=True).walk() if s.op == "join").facts["ranges"] > 2


def test_a_filter_above_does_not_change_which_row_is_nearest():
    left, right = pa.table({"t": [5, 2]}), pa.table({"t": [1, 4], "v": [10, 20]})
    joined = dx.scan(left).join_asof(right, on="t", how="inner")
    assert rows(joined.filter("v = 10")) == [(2, 10)]
    assert rows(joined.join(pa.table({"v": [10]}), on="v").options(reduce=True)) == [(2, 10)]


def test_a_sort_on_the_right_side_decides_ties():
    right = dx.scan(pa.table({"t": [1, 1, 1], "v": [2, 3, 1]})).sort("v")
    assert rows(dx.scan(pa.table({"t": [1]})).join_asof(right, on="t")) == [(1, 3)]


@pytest.mark.parametrize(
    ("left", "right", "tolerance", "found"),
    [
        ([2**63 - 1], [-(2**63), 0], None, 1),
        ([2**63 - 1], [-(2**63)], 5, None),
        ([Decimal("1.25")], [Decimal("1.0"), Decimal("1.6")], 0.25, 0),
        ([Decimal(10**30)], [Decimal(0), Decimal(10**30 + 9)], 9, 1),
        ([dt.date(2024, 1, 3)], [dt.date(2024, 1, 1)], "47 hours", None),
        ([dt.date(2024, 1, 3)], [dt.datetime(2024, 1, 1, 1)], dt.timedelta(hours=47), 0),
        ([3], [2.4, 3.5], 1, 1),
        ([np.inf], [1.0, np.inf], 0, 1),
        ([None], [1], None, None),
    ],
)
def test_distances_are_exact(left, right, tolerance, found):
    quotes = pa.table({"t": right, "n": range(len(right))})
    query = dx.scan(pa.table({"t": left})).join_asof(
        quotes, on="t", direction="nearest", tolerance=tolerance
    )
    assert rows(query.select("n")) == [(found,)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Name one column"),
        ({"on": "t", "direction": "up"}, "direction='up'"),
        ({"on": "t", "tolerance": 5}, "a length of time"),
        ({"on": "t", "tolerance": "1 month"}, "no fixed length"),
        ({"on": "n", "tolerance": -1}, "negative"),
        ({"on": "s", "direction": "nearest"}, "no distance"),
        ({"left_on": "s", "right_on": "n"}, "Cannot compare"),
        ({"on": "t", "left_by": "n"}, "right_by"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    table = pa.table({"t": [dt.datetime(2024, 1, 1)], "n": [1], "s": ["a"]})
    with pytest.raises(dx.DxjoinError, match=message):
        dx.scan(table).join_asof(table, **arguments)
