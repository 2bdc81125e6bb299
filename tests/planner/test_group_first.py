"""Grouping in two steps, and windows that become joins, give DuckDB's answers."""

import numpy as np
import pyarrow as pa
import pytest
from oracle import assert_matches_duckdb

import dxjoin as dx
from dxjoin.planner.rewrites import group_first

RANDOM = np.random.default_rng(2)


def some(count, values):
    return pa.array(RANDOM.integers(values, size=count), mask=RANDOM.random(count) < 0.1)


# Keys repeat, are null and go unmatched on both sides, and two people may have one name.
TABLES = {
    "sales": pa.table({"who": some(900, 12), "day": some(900, 4), "x": some(900, 50)}),
    "people": pa.table(
        {"who": some(14, 14), "name": [f"n{n % 9}" if n else None for n in range(14)]}
    ),
    "days": pa.table({"day": [0, 1, 2, 2], "kind": ["a", "b", None, "a"]}),
}
CASES = (
    "sum(case when kind = 'a' then x end), sum(case when kind = 'b' then x else 0 end), "
    "sum(case when kind is null then 1 when kind = 'z' then 2 end), count(*)"
)
SOURCE = "from sales join people using (who) join days using (day)"


@pytest.mark.parametrize(
    ("text", "aggregates"),
    [
        (f"select name, kind, sum(x), count(*), count(x), min(x), avg(x) {SOURCE} group by all", 2),
        ("select upper(name), max(x) from sales join people using (who) group by all", 2),
        (f"select distinct name, day {SOURCE}", 2),
        (f"select name, {CASES} {SOURCE} group by all", 2),
        (f"select sales.who, {CASES} {SOURCE} group by all", 2),
        (f"select name, sum(x * 1000) {SOURCE} group by all", 1),
        (f"select name, x, max(name) {SOURCE} group by all", 1),
    ],
)
def test_a_first_grouping_changes_nothing(text, aggregates, monkeypatch):
    monkeypatch.setattr(group_first, "_LEAST_ROWS", 0)
    monkeypatch.setattr(group_first, "_WIDE_BYTES", 1)
    query = dx.sql(text, TABLES)
    assert sum(step.op == "aggregate" for step in query.explain().walk()) == aggregates
    assert_matches_duckdb(query, text, **TABLES)


def test_whole_partitions_may_be_joined_with_their_totals():
    text = "select *, avg(x) over w, count(*) over w, max(x) over w from sales "
    text += "window w as (partition by who, day)"
    query = dx.sql(text, TABLES).options(early_aggregate=True, partition_rows=400)
    assert "window" not in [step.op for step in query.explain().walk()]
    assert_matches_duckdb(query, text, **TABLES)
