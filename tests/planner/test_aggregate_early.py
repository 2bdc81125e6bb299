"""Aggregating below joins changes no answer, and spares the rows that the joins would make."""

import random
from decimal import Decimal

import pyarrow as pa
import pytest
from oracle import assert_matches_duckdb, assert_same_rows

import dxjoin as dx


def early(sql, tables, **options):
    return dx.sql(sql, tables=tables).options(early_aggregate=True, **options)


def random_table(rng):
    rows = rng.choice([0, 1, 12, 12, 12, 12, 20, 20, 20, 20])

    def column(values, type):
        return pa.array([rng.choice([*values, None]) for _ in range(rows)], type)

    return pa.table(
        {
            "j": column([0, 1, 2], pa.int64()),
            "k": column([1, 2, 3], pa.int32()),
            "g": column("xy", pa.string()),
            "i": column(range(-4, 9), pa.int32()),
            "big": column([2**62, -(2**61), 7], pa.int64()),
            "f": column([0.5, -2.25, 8.0], pa.float64()),
            "d": column([Decimal("0.07"), Decimal("-12.50")], pa.decimal128(9, 2)),
            "wide": column([Decimal("0.001"), Decimal(10**20)], pa.decimal128(38, 3)),
        }
    )


KEYS = ["{a}.g", "{a}.j", "{a}.i > 2", "{a}.i + {b}.k", "{a}.k * 2"]
AGGREGATES = [
    *("count(*)", "count({a}.g)", "count({a}.i + {b}.i)", "sum(2)", "avg({a}.i)", "avg({a}.f)"),
    *("sum({a}.i)", "sum({a}.big)", "sum({a}.f)", "sum({a}.d)", "sum({a}.wide)"),
    *("sum({a}.i * {b}.i)", "sum({a}.d * {b}.d)", "sum({a}.f + {b}.i)", "min({a}.g)"),
    *("max({a}.d)", "min({a}.i - {b}.k)", "sum(case when {a}.g = 'x' then {a}.f end)"),
]
LINKS = [
    *["{a}.j = {b}.j", "{a}.j = {b}.k", "{a}.k = {b}.j"] * 2,
    "{a}.j = {b}.j and {a}.g = {b}.g",
    "{a}.k is not distinct from {b}.k",
    "true",
]


@pytest.mark.parametrize("seed", range(60))
def test_random_aggregates_over_random_join_trees(seed):
    rng = random.Random(seed)
    names = list("abcde"[: rng.randint(2, 5)])
    tables = {name: random_table(rng) for name in names}

    def some(templates, count):
        chosen = rng.sample(templates, count)
        return [text.format(a=rng.choice(names), b=rng.choice(names)) for text in chosen]

    where = [
        rng.choice(LINKS).format(a=name, b=rng.choice(names[:i]))
        for i, name in enumerate(names)
        if i
    ]
    where += some(["{a}.i <= {b}.i", "{a}.g = {b}.g"], rng.choice([0, 0, 1]))
    keys = list(dict.fromkeys(some(KEYS, rng.randint(0, 2))))
    selected = keys + some(AGGREGATES, rng.randint(0 if keys else 1, 4))
    sql = f"select {', '.join(selected)} from {', '.join(names)} where {' and '.join(where)}"
    sql += f" group by {', '.join(keys)}" if keys else ""
    options = {"partition_rows": 7, "buckets": 3} if seed % 4 == 0 else {}
    assert_matches_duckdb(early(sql, tables, **options), sql, **tables)


def chain(count, rows, values):
    """Tables of one key, so that their join has `rows ** count` rows."""
    table = pa.table({"j": [1] * rows, "k": [1] * rows, "v": values})
    joins = " ".join(f"join t{i} on t{i - 1}.k = t{i}.j" for i in range(1, count))
    return f"from t0 {joins}", {f"t{i}": table for i in range(count)}


def test_a_join_too_large_to_run_is_counted_and_summed():
    joins, tables = chain(6, 1000, list(range(1000)))
    query = early(f"select count(*), sum(t2.v), avg(t5.v), max(t0.v) {joins}", tables)
    assert_same_rows(query, [(10**18, 499_500 * 10**15, 499.5, 999)])
    assert_same_rows(early(f"select distinct t0.j, t5.k {joins}", tables), [(1, 1)])


def test_a_count_that_does_not_fit_is_an_error():
    joins, tables = chain(7, 1000, list(range(1000)))
    with pytest.raises(dx.DxjoinError):
        early(f"select count(*) {joins}", tables).to_arrow()


def test_counts_of_rows_that_join_nothing_may_pass_64_bits():
    joins, tables = chain(9, 1000, list(range(1000)))
    tables["t0"] = pa.table({"k": [2]})
    assert_same_rows(early(f"select count(*), sum(t8.v) {joins}", tables), [(0, None)])


@pytest.mark.parametrize(
    ("argument", "values"),
    [
        ("cast(b.v as integer)", pa.array(["3", "x", "y"])),
        ("b.v * b.v", pa.array([3, 2**62, 2**62])),
        ("b.v", pa.array([3, 9 * 10**37, 9 * 10**37], pa.decimal128(38, 0))),
    ],
)
def test_rows_that_join_nothing_cause_no_error(argument, values):
    tables = {
        "a": pa.table({"k": [1, 1], "g": ["x", "x"]}),
        "b": pa.table({"k": [1, 2, 2], "v": values}),
    }
    sql = f"select g, sum({argument}) from a join b using (k) group by g"
    assert_matches_duckdb(early(sql, tables), sql, **tables)
