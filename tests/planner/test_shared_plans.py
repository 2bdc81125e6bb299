"""What a query has twice is computed once, for just what its uses want."""

import numpy as np
import pyarrow as pa
import pytest
from oracle import assert_matches_duckdb, rows

import dxjoin as dx
from dxjoin.expr import show
from dxjoin.plan.logical import Aggregate, Join, JoinGraph, Limit, Scan, Shared, Union, Window
from dxjoin.plan.traverse import walk
from dxjoin.planner.rewrites import rewrite

RANDOM = np.random.default_rng(1)
TABLES = {
    "t": pa.table(
        {
            "g": RANDOM.integers(20, size=20_000),
            "f": RANDOM.random(20_000),
            "a": RANDOM.integers(5, size=20_000),
        }
    ),
    "u": pa.table({"x": [-1, -2, -3], "g": [1, 2, 3]}),
}


def nodes(query, kind):
    query = dx.sql(query, TABLES) if isinstance(query, str) else query
    return [node for node in walk(rewrite(query.node)) if isinstance(node, kind)]


def scans_of(query, name):
    return [scan for scan in nodes(query, Scan) if scan.name == name]


@pytest.mark.parametrize(
    "outer",
    [
        "select g, sum(f) total, max(a) m from t group by g",
        "select g, avg(f) + 1 total from t group by g",
        "select g, max(f) total from t group by g limit 3",
        "select g, any_value(f) total from t group by g",
        "select f total from t order by a limit 7",
        "select distinct on (g) f total from t",
        "select sum(f) over (order by a rows 9 preceding) total from t where g = 1",
    ],
)
def test_outer_rows_that_could_differ_are_computed_once(outer):
    text = f"select (select count(*) from u where u.x < s.total), * from ({outer}) s"
    assert len(scans_of(text, "t")) == 1
    result = rows(dx.sql(text, TABLES).options(partition_rows=7000))
    assert {row[0] for row in result} == {3}


def test_a_query_that_is_joined_with_itself_agrees_with_itself():
    calls = []

    def stamped(batch):
        calls.append(batch.num_rows)
        return pa.record_batch({"n": [len(calls)]})

    once = dx.scan(TABLES["u"]).map_batches(stamped, pa.schema([("n", pa.int64())]))
    assert rows(once.join(once, on="n")) == [(1,)]
    some = dx.scan(TABLES["t"]).group_by("g").agg(total="sum(f)").limit(5)
    assert len(nodes(some.join(some, on="total", validate="1:1"), Scan)) == 1


def test_aggregates_of_the_same_rows_are_one():
    text = (
        "select (select max(f) from t where a = 1), (select count(*) from t where a = 1), "
        "(select max(f) from t where a = 2)"
    )
    assert len(scans_of(text, "t")) == 2
    assert_matches_duckdb(dx.sql(text, TABLES), text, **TABLES)


def test_a_shared_plan_gives_what_any_use_wants():
    text = (
        "with c as (select g, a, count(*) n, max(f) m, 'p' side from t group by g, a union all "
        "select g, x, count(*), 0, 'q' from u group by g, x) "
        "select l.g, l.n, r.n from c l join c r using (g) "
        "where l.a = 1 and l.n > 200 and l.side = 'p' and r.a = 2 and r.side = 'p'"
    )
    [scan] = nodes(text, Scan)
    assert show(scan.predicate) == "a = 1 OR a = 2"
    assert [name for _, name in scan.fields] == ["g", "a"]
    assert len({use.token for use in nodes(text, Shared)}) == 1
    for query in (text, text.replace("r.a = 2 and r.side = 'p'", "true")):
        assert_matches_duckdb(dx.sql(query, TABLES), query, **TABLES)


def test_no_filter_enters_a_shared_limit_or_window():
    text = (
        "with c as (select a, f, rank() over (order by f) r from t order by f limit 9) "
        "select l.r, r.r from c l, c r where l.a < 2 and r.a = 3"
    )
    assert [scan.predicate for scan in nodes(text, Scan)] == [None]
    assert len(nodes(text, Limit | Window)) == 2
    assert_matches_duckdb(dx.sql(text, TABLES), text, **TABLES)


def test_a_filter_drops_the_grouping_sets_that_cannot_pass():
    text = "select g, a, count(*) from t group by cube (g, a) having g = 1"
    assert [len(union.inputs) for union in nodes(text, Union)] == [2]
    assert_matches_duckdb(dx.sql(text, TABLES), text, **TABLES)


def test_distinct_rows_are_not_made_distinct_again():
    text = "select distinct g, a from t except select g, -x from u except select 5, 1"
    assert len(nodes(text, Aggregate)) == 1
    assert_matches_duckdb(dx.sql(text, TABLES), text, **TABLES)


def test_a_small_table_is_tested_before_it_joins_a_large_one():
    text = "select count(*) from t join u using (g) where x in (select -g from u where g > 1)"
    [graph] = nodes(text, JoinGraph)
    assert [node.how for node in walk(graph) if isinstance(node, Join)] == ["semi"]
    assert_matches_duckdb(dx.sql(text, TABLES), text, **TABLES)


@pytest.mark.parametrize("test", ["exists (select 1 {})", "(select count(*) {}) > 9000"])
def test_a_correlated_inequality_reaches_its_join(test):
    text = "select x from u where " + test.format("from t where t.a + 1 > u.g * 2")
    assert "every pair" not in repr(dx.sql(text, TABLES).explain())
    assert_matches_duckdb(dx.sql(text, TABLES), text, **TABLES)
