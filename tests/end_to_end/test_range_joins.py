"""Range joins against DuckDB: every shape, kind and method, and the values that sort oddly."""

import datetime as dt
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from oracle import assert_same_rows, duck, rows

import dxjoin as dx
from dxjoin.kernels import keys

CONDITIONS = [
    "a.x >= b.lo and a.x < b.hi",
    "b.x between a.lo and a.hi",
    "a.lo <= b.hi and a.hi >= b.lo",
    "a.x < b.x",
    "a.x >= b.x and a.lo > b.lo",
    "a.x <= b.x and a.x < b.hi",
    "a.x > b.lo and a.x <= b.hi and a.lo < b.x",
    "a.x between b.lo and b.hi and a.id % 3 <> b.id % 3",
    "not (a.x < b.lo) and b.hi > a.x",
]
ARITHMETIC = [
    "a.x between b.x - 2 and b.x + 3",
    "abs(a.x - b.x) < 3",
    "a.x - b.x between -1 and 2",
    "2 * a.x + 1 > b.lo + b.hi and a.x - b.x <= b.v",
]
DAY = dt.datetime(2024, 1, 1)
VALUES = {
    "integer": (pa.int32(), lambda n: n),
    "extreme": (pa.int64(), lambda n: {-20: -(2**63), 19: 2**63 - 1}.get(n, n * 2**40)),
    "double": (
        pa.float64(),
        lambda n: {-20: -np.inf, 1: -0.0, 18: np.inf, 19: np.nan}.get(n, n / 2),
    ),
    "decimal": (pa.decimal128(9, 2), lambda n: Decimal(n) / 4),
    "wide": (pa.decimal128(30, 2), lambda n: Decimal(n) * 10 ** (25 * (n % 2))),
    "unsigned": (pa.uint64(), lambda n: n % 2**64),
    "text": (pa.string(), lambda n: f"a long enough prefix {n}" * (n != 0)),
    "date": (pa.date32(), lambda n: DAY.date() + dt.timedelta(n)),
    "ms": (pa.timestamp("ms"), lambda n: DAY + dt.timedelta(hours=12 * n)),
    "us": (pa.timestamp("us"), lambda n: DAY + dt.timedelta(hours=18 * n)),
}
NUMBERS = [
    ("integer", "integer"),
    ("double", "double"),
    ("integer", "decimal"),
    ("decimal", "double"),
]
PAIRS = [
    *((name, name) for name in VALUES),
    *NUMBERS,
    *[
        ("extreme", "double"),
        ("wide", "integer"),
        ("unsigned", "extreme"),
        ("date", "ms"),
        ("ms", "us"),
    ],
]


def table(rng, kind, size):
    """Its intervals may be empty or reversed, and a few are long."""
    type, value = VALUES[kind]

    def column(numbers):
        return pa.array([None if rng.random() < 0.05 else value(n) for n in numbers], type)

    starts = [rng.randrange(-20, 20) for _ in range(size)]
    stops = [min(max(n + rng.choice([-1, 0, 1, 2, 3, 40]), -20), 19) for n in starts]
    return pa.table(
        {
            "id": pa.array(range(size), pa.int64()),
            "k": pa.array(
                [rng.choice(["hot"] * 6 + ["a", "b", None]) for _ in starts], pa.string()
            ),
            "x": column(rng.randrange(-20, 20) for _ in starts),
            "lo": column(starts),
            "hi": column(stops),
            "v": pa.array([rng.choice([None, 1, 2, -7]) for _ in starts], pa.int64()),
        }
    )


def case(seed):
    rng = random.Random(seed)
    condition = rng.choice(CONDITIONS + ARITHMETIC)
    kinds = rng.sample(rng.choice(NUMBERS if condition in ARITHMETIC else PAIRS), 2)
    tables = {
        n: table(rng, k, rng.choice([0, 5, *[60, 150] * 5]))
        for n, k in zip("ab", kinds, strict=True)
    }
    return rng, tables, condition + rng.choice(["", " and a.k = b.k"])


def options_for(rng, how):
    method = rng.choice(["auto", "shuffle"] + ["broadcast", "bloom"] * (how != "full"))
    return {
        "method": method,
        **rng.choice(
            [{}, {"reduce": True}, {"partition_rows": 16}, {"partition_rows": 20, "buckets": 2}]
        ),
    }


def expected(sql, condition, tables):
    """DuckDB tests every pair when the condition is hidden, which is its most trusted way."""
    return duck(sql.replace(condition, f"coalesce({condition}, false)"), **tables)


def check_join(seed):
    rng, tables, condition = case(seed)
    how = rng.choice(["inner", "inner", "left", "right", "full", "semi", "anti", "mark", "where"])
    sql = {
        "semi": f"select id from a where exists (select 1 from b where {condition})",
        "anti": f"select id from a anti join b on {condition}",
        "mark": f"select id, exists (select 1 from b where {condition}) from a",
        "where": f"select a.id, b.id from a, b where {condition}",
    }.get(how, f"select a.id, b.id, b.k from a {how} join b on {condition}")
    options = options_for(rng, how)
    query = dx.sql(sql, tables=tables).options(**options)
    assert_same_rows(query, expected(sql, condition, tables), note=(sql, options))


@pytest.mark.parametrize("seed", range(120))
def test_random_range_joins(seed):
    check_join(seed)


@pytest.mark.parametrize("seed", range(200, 220))
def test_random_range_joins_on_the_large_paths(large_paths, seed):
    check_join(seed)


def test_range_joins_on_workers(client):
    for seed in range(300, 306):
        check_join(seed)


def check_totals(seed):
    rng, tables, condition = case(seed)
    how = rng.choice(["join", "left join"])
    totals = "count(*), count(b.v), sum(b.v), sum(a.v), count(a.v), max(a.id)"
    totals += ", sum(b.v * 1.5), avg(b.id), sum(b.id / 7), sum(b.big)" if how == "join" else ""
    tables["b"] = tables["b"].append_column("big", [2**63 - 1 - np.arange(tables["b"].num_rows)])
    key = rng.choice(["a.id", "a.k", ""])
    sql = (
        f"select {key and key + ','} {totals} from a {how} b on {condition} {key and 'group by 1'}"
    )
    options = options_for(rng, how) | {"early_aggregate": True}
    query = dx.sql(sql, tables=tables).options(**options)
    assert_same_rows(query, expected(sql, condition, tables), note=(sql, options))


@pytest.mark.parametrize("seed", range(400, 440))
def test_random_counts_and_sums(seed):
    check_totals(seed)


def join_of(plan):
    return next(step for step in plan.walk() if step.op == "join")


def test_a_count_of_ten_billion_pairs_makes_none():
    size = 150_000
    numbers = pa.table({"x": np.random.default_rng(0).permutation(size)})
    sql = "select count(*), sum(b.x) from t a, t b where a.x < b.x and a.x + 1 <= b.x + 1"
    query = dx.sql(sql, tables={"t": numbers})
    assert rows(query) == [(size * (size - 1) // 2, (size - 1) * size * (2 * size - 1) // 6)]
    assert join_of(query.explain()).facts["totals"]


def test_a_semi_join_of_ten_billion_pairs_makes_none():
    size = 150_000
    numbers = pa.table({"x": np.arange(size), "y": np.arange(size)})
    query = dx.scan(numbers, name="a").join(
        dx.scan(numbers, name="b"), how="semi", condition="a.x < b.x and a.y < b.y"
    )
    join = join_of(query.explain(analyze=True))
    assert (join.rows, join.facts["unmatched_left"], join.facts["unmatched_right"]) == (
        size - 1,
        1,
        1,
    )


def test_a_float_sum_does_not_lose_small_values_to_large_ones():
    values = pa.table({"x": np.arange(40), "v": [1e300, np.inf, *[0.25] * 38]})
    spans = pa.table({"lo": [2, 0], "hi": [9, 0]})
    sql = "select lo, sum(v) from spans join t on x between lo and hi group by lo"
    query = dx.sql(sql, tables={"t": values, "spans": spans}).options(early_aggregate=True)
    assert_same_rows(query, [(2, 2.0), (0, 1e300)])


@pytest.mark.parametrize("how", ["left", "full", "semi"])
def test_sides_larger_than_memory_are_cut_into_ranges(how):
    rng = np.random.default_rng(1)
    starts = rng.integers(10**7, size=60_000)
    tables = {
        "a": pa.table({"x": rng.integers(10**7, size=80_000)}),
        "b": pa.table({"lo": starts, "hi": starts + (20 * rng.pareto(1.2, 60_000)).astype(int)}),
    }
    sql = f"select x{', lo' * (how != 'semi')} from a {how} join b on x >= lo and x < hi"
    query = dx.sql(sql, tables=tables).options(memory_limit="4MB")
    assert_same_rows(query, duck(sql, **tables))
    join = join_of(query.explain(analyze=True))
    assert join.facts["ranges"] > 2
    [(alone,)] = rows(duck("select count(*) from b anti join a on x >= lo and x < hi", **tables))
    assert join.facts["unmatched_right"] == alone


def test_keys_whose_hashes_collide_stay_apart(monkeypatch):
    monkeypatch.setattr(keys, "_words", lambda series: np.zeros(len(series), np.int64))
    tables = {name: table(random.Random(name), "integer", 80) for name in "ab"}
    sql = "select a.id, b.id from a left join b on a.k = b.k and a.x between b.lo and b.hi"
    assert_same_rows(dx.sql(sql, tables=tables), duck(sql, **tables))


def test_a_band_near_the_largest_integer_does_not_overflow():
    top = pa.table({"x": [2**63 - 1, 2**63 - 3, 2**63 - 9]})
    for table_ in (top, pa.table({"x": [~x for x in top["x"].to_pylist()]})):
        for band, count in [("abs(a.x - b.x) <= 2", 5), ("a.x - b.x > 1", 3), ("b.x - a.x > 2", 2)]:
            assert dx.sql(f"from t a join t b on {band}", tables={"t": table_}).count() == count


@pytest.mark.parametrize(
    ("condition", "search"),
    [
        ("a.t between b.t - interval 2 second and b.t", "point in interval"),
        ("a.t - b.t < interval 1 hour and a.t > b.t", "point in interval"),
        ("abs(a.f - b.f) <= 0.5", "point in interval"),
        ("a.n + 1 < b.n * 2", "inequality"),
        ("a.n < b.n and a.f > b.f", "two inequalities"),
    ],
)
def test_the_planner_finds_the_range_in_a_condition(condition, search):
    n = np.arange(100)
    tables = {"t": pa.table({"n": n, "f": n % 7 / 3, "t": pa.array(n, pa.timestamp("s"))})}
    for sql in (
        f"select a.n, b.n from t a, t c, t b where c.n = a.n and {condition}",
        f"select a.n, b.n from t a left join t b on {condition}",
        f"select n, (select count(*) from t b where {condition}) from t a",
    ):
        query = dx.sql(sql, tables=tables)
        found = [step.facts.get("search") for step in query.explain().walk() if step.op == "join"]
        assert {search, search.replace("point in interval", "band")} & set(found), sql
        assert_same_rows(query, duck(sql, **tables))


def test_a_join_that_tests_every_pair_says_so():
    tables = {"a": pa.table({"x": range(300)}), "b": pa.table({"y": range(50)})}
    plan = dx.sql("from a join b on x < y or x > 2 * y", tables=tables).explain()
    assert "every pair: 15,000" in str(plan)


def test_a_range_join_is_estimated_from_the_samples():
    rng = np.random.default_rng(2)
    starts = rng.integers(10**6, size=30_000)
    tables = {
        "a": pa.table({"x": rng.integers(10**6, size=100_000)}),
        "b": pa.table({"lo": starts, "hi": starts + rng.integers(200, size=30_000)}),
    }
    plan = dx.sql("from a join b on x between lo and hi", tables=tables).explain(analyze=True)
    assert plan.estimated_rows == pytest.approx(plan.rows, rel=0.2)


@pytest.mark.parametrize("type", [pa.int64(), pa.timestamp("ms")])
def test_a_few_intervals_skip_the_rest_of_a_sorted_file(tmp_path, type):
    pq.write_table(
        pa.table({"t": pa.array(np.arange(600_000), type)}),
        tmp_path / "events.parquet",
        row_group_size=10_000,
    )
    events = dx.scan(tmp_path / "events.parquet")
    ends = {"lo": [5, 590_000, None, 300_000], "hi": [9, 590_001, 7, 200_000]}
    spans = dx.scan(pa.table({name: pa.array(end, type) for name, end in ends.items()}))
    within = spans.join(events, condition="t between lo and hi")
    near = 2 if type == pa.int64() else dt.timedelta(milliseconds=2)
    latest = spans.join_asof(events, left_on="lo", right_on="t", tolerance=near, how="inner")
    for query, count, groups_read in [(within, 7, 2), (latest, 3, 5)]:
        plan = query.explain(analyze=True)
        assert plan.rows == count
        skipped = max(step.facts.get("rows_skipped", 0) for step in plan.walk())
        assert skipped == 600_000 - 10_000 * groups_read
