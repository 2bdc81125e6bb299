"""Aggregates against DuckDB: over every type, in every mode, with nulls, hot groups and spills."""

import random
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from oracle import assert_matches_duckdb, assert_same_rows, duck, rows

import dxjoin as dx
from dxjoin import expr, types
from dxjoin.errors import EvaluationError, QueryError
from dxjoin.expr.tree import Column
from dxjoin.kernels import keys
from dxjoin.kernels.aggregate import Aggregation
from dxjoin.kernels.groups import Groups
from dxjoin.kernels.rows import Rows


def table(height=60, seed=0):
    rng = random.Random(seed)
    groups = [rng.choice([None, 0, 1, 1, 1, 2, 3]) for _ in range(height - 1)] + [4]

    def column(make, type=None):  # Group 3 is all null.
        values = [None if g == 3 or rng.random() < 0.2 else make() for g in groups]
        return pa.array(values, type)

    def number():
        return rng.randint(-9, 9)

    return pa.table(
        {
            "g": groups,
            "id": rng.sample(range(height), height),
            "i": column(number, pa.int16()),
            "u": column(lambda: 2**63 + number(), pa.uint64()),
            "f": column(lambda: number() / 4),
            "n": column(lambda: rng.choice([float("nan"), -float("inf"), -0.0, 1.5]), pa.float32()),
            "m": column(lambda: Decimal(number()) / 4, pa.decimal128(9, 2)),
            "w": column(lambda: Decimal(number() * 10**30), pa.decimal128(38, 2)),
            "s": column(lambda: "a common start, then " * rng.randint(0, 1) + str(number())),
            "o": column(lambda: number() > 0),
            "d": column(lambda: date(1970, 1, 1) + timedelta(number())),
            "t": column(lambda: time(10 + number())),
            "ts": column(lambda: datetime(2020, 1, 1) + timedelta(hours=number())),
            "l": column(lambda: [rng.choice([None, 1, 2])] * rng.randint(0, 2)),
        }
    )


TABLE = table()
SELECTS = """
min(d), max(d), min(t), max(t), min(ts), max(ts), min(o), max(o), min(s), max(s), min(l), max(l)
min(i), max(i), min(u), max(u), min(f), max(f), min(n), max(n), min(m), max(m), min(w), max(w)
count(*), count(s), sum(i), sum(u), sum(f), sum(n), sum(m), sum(w), sum(id), avg(m), sum(null)
var_pop(i), stddev(f), var_samp(m)
epoch(avg(d::timestamp - date '1970-01-01')) // 1, any_value(g + 1)
corr(f, id), covar_pop(i, f), covar_samp(m, id), regr_slope(f, id), regr_intercept(f, id)
median(i), quantile_cont(i, 0.3), quantile_disc(i, 0.7), quantile(i, [0, 0.1, 1]), count(*), sum(f)
median(m), quantile_cont(ts, 0.25)
median(d), median(s)
median(t), quantile_cont(t, -0.1)
median(f), quantile_disc(f, [0, 0.5]), quantile(f, -0.2), stddev(i), count(*), max(s)
median(distinct i), median(i) filter (where o), count(distinct i)
percentile_cont(0.2) within group (order by f desc), percentile_disc(0.4) within group (order by s)
arg_min(s, id), arg_max(d, id), arg_max(id, s || id), min_by(l, -id), arg_min_null(i, id)
first(s order by id), last(s order by id), first(id order by f desc, id desc)
any_value(i order by id desc), first(id order by o desc nulls first, id)
last(id order by i, id), last(id order by o, id desc), geomean(id + 1), regr_count(i, f)
string_agg(s, ';' order by id), string_agg(i order by f desc, id) filter (where id > 9), count(*)
string_agg(distinct s, '' order by s desc), length(string_agg(s)), count(distinct s)
list(i order by id), list(distinct m order by m nulls first), list_sort(array_agg(d))
bit_and(i), bit_or(u), bit_xor(id), product(f), sum(id) & 3, count(distinct o)
count(distinct (i, o)), count(distinct (s, d, f)), sum(i order by id)
""".strip().splitlines()
SETTINGS = [
    {},
    {"partition_rows": 7, "buckets": 3, "aggregation": "sort"},
    {"partition_rows": 9, "aggregate_check_rows": 1, "aggregate_threshold": 0.01},
]


@pytest.mark.parametrize("number", range(len(SELECTS)))
def test_aggregates_are_duckdbs(number, request):
    endings = ["group by g", "where id < 0", "group by g", ""]
    for turn, ending in enumerate(endings):
        if turn == 2:
            request.getfixturevalue("large_paths")
        text = f"select {'g, ' * ('by' in ending)}{SELECTS[number]} from t {ending}"
        query = dx.sql(text, {"t": TABLE}).options(**SETTINGS[(number + turn) % 3])
        assert_matches_duckdb(query, text, t=TABLE)


def test_ties_do_not_depend_on_the_order_of_the_rows():
    ties = pa.table({"k": [1, 1, 1, 1, 2], "v": ["c", "b", "b", "c", "a"]})
    for data in (ties, ties.take([4, 3, 2, 1, 0]), ties.take([1, 0, 3, 2, 4])):
        query = dx.sql("select arg_min(v, k), mode(v), mode(k) from t", {"t": data})
        assert rows(query) == [("b", "b", 1)]


def test_a_large_batch_with_a_group_that_is_all_null():
    data = pa.concat_tables([TABLE.select(["g", "d", "t"])] * 200).combine_chunks()
    text = "select g, max(d), min(d), max(t), min(t) from t group by g"
    assert_matches_duckdb(dx.sql(text, {"t": data}), text, t=data)


def test_one_hot_group_under_a_small_memory_limit():
    values = np.random.default_rng(0).random(300_000)
    data = pa.table({"g": np.minimum(np.arange(len(values)), 50), "v": values})
    text = "select g, median(v), quantile_disc(v, 0.99), arg_max(g, v) from t group by g"
    query = dx.sql(text, {"t": data}).options(memory_limit="64MB")
    assert_matches_duckdb(query, text, t=data)


@pytest.mark.parametrize("ending", ["", "group by 1 = 1"])
def test_a_sum_overflows_only_if_its_result_does(ending):
    most = 10**38 - 1

    def total(*values):
        data = pa.table({"v": pa.array(map(Decimal, values), pa.decimal128(38, 0))})
        return rows(dx.sql(f"select sum(v) from t {ending}", {"t": data}))

    assert total(most, most, -most) == [(most,)]
    assert total(-most, -most, -most, most, most) == [(-most,)]
    for values in ([most, 1], [-most, -1], [most] * 4):
        with pytest.raises(EvaluationError, match="A sum overflows"):
            total(*values)


@pytest.mark.parametrize("seed", range(12))
def test_groups_are_numbered_as_they_appear(seed, both_paths, monkeypatch):
    """Keys of any types, some of them behind shared row numbers, as after joins."""
    rng, data = random.Random(seed), table(40, seed)
    if seed % 3 == 0:  # Every hash collides.
        monkeypatch.setattr(keys, "_words", lambda series: np.zeros(len(series), np.int64))
        monkeypatch.setattr(keys, "is_own_word", lambda dtype: False)
    data = data.append_column("far", pa.array([rng.choice([-1, 1]) * 2**40 for _ in range(40)]))
    data = data.append_column("wide", pa.array([rng.choice([-1, 1]) * 2**62 for _ in range(40)]))
    frame = pl.DataFrame({f.name: types.to_series(data[f.name], f.type) for f in data.schema})
    names = rng.sample([name for name in frame.columns if name != "n"], 6)
    height = rng.choice([30, 200])
    parts = [
        Rows.of(frame.select(own)).take(np.array(rng.choices(range(40), k=height), np.uint32))
        for own in (names[:1], names[1:3], names[3:])
    ]
    batch = parts[0].beside(parts[1]).beside(parts[2])
    for count in range(1, 7):
        chosen, seen = rng.sample(names, count), {}
        expected = [seen.setdefault(repr(row), len(seen)) for row in batch.frame(chosen).rows()]
        groups = Groups.by(batch, chosen)
        assert groups.numbers.tolist() == expected
        assert groups.firsts.tolist() == [expected.index(number) for number in range(len(seen))]


def test_states_come_in_the_same_order_each_time():
    value = Column("v", pa.float64(), "v")
    calls = ((Column("m", pa.float64(), "m"), expr.aggregate("m2", value)),)
    frame = pl.DataFrame({"k": ["c", "a", None, "c", "b", "a"], "v": [1.0, 2, 3, 5, None, 2]})
    aggregation = Aggregation(("k",), calls)
    merged = aggregation.merge(aggregation.unaggregated(frame))
    assert merged.equals(aggregation.partial(Rows.of(frame)))
    assert aggregation.final(merged).rows() == [("c", 8.0), ("a", 0.0), (None, 0.0), ("b", None)]


def test_aggregates_in_a_correlated_subquery_and_in_python():
    text = "select id, (select median(f) || arg_max(s, id) from t u where u.g = t.g) from t"
    assert_matches_duckdb(dx.sql(text, {"t": TABLE}), text, t=TABLE)
    query = dx.scan(TABLE).group_by("g").agg(m="median(i)", s="string_agg(s order by id)")
    expected = duck("select g, median(i), string_agg(s order by id) from t group by g", t=TABLE)
    assert_same_rows(query, expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("quantile_cont(i, 2)", "between 0 and 1"),
        ("quantile_cont(i, f)", "must be a constant"),
        ("quantile_cont(s, 0.5)", "Cast it to a number"),
        ("arg_min(i)", "two arguments"),
        ("string_agg(distinct s order by id)", "only its argument"),
        ("upper(s) filter (where o)", "apply to aggregates"),
    ],
)
def test_a_wrong_aggregate_is_refused(text, message):
    with pytest.raises(QueryError, match=message):
        dx.sql(f"select {text} from t", {"t": TABLE})
