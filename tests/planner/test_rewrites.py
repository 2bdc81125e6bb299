"""The shape of rewritten plans. test_random_joins.py checks that they give the same rows."""

import pyarrow as pa
import pytest
from oracle import assert_same_rows

import dxjoin as dx
from dxjoin.expr import call, literal, show
from dxjoin.expr.tree import conjuncts
from dxjoin.plan.logical import (
    Aggregate,
    Filter,
    Join,
    JoinGraph,
    Limit,
    Project,
    Scan,
    Shared,
    Sort,
)
from dxjoin.plan.traverse import fresh, walk
from dxjoin.planner.rewrites import rewrite

TABLES = {
    name: dx.scan(pa.table({name + column: [1, 2] for column in "kjv"}), name=name)
    for name in "abcd"
}
A, B, C, D = TABLES.values()


def plan(query):
    node = (dx.sql(query, TABLES) if isinstance(query, str) else query).node
    rewritten = rewrite(node)
    assert rewritten.columns == node.columns
    return rewritten


def nodes(root, kind):
    return [node for node in walk(root) if isinstance(node, kind)]


def scan_filters(query):
    scans = nodes(plan(query), Scan)
    return {
        scan.name: " & ".join(sorted(map(show, conjuncts(scan.predicate))))
        for scan in scans
        if scan.predicate
    }


def classes(graph):
    return sorted(sorted(column.name for column in each.columns) for each in graph.classes)


def test_inner_joins_form_one_graph_with_implied_equalities():
    root = plan("select av from a, b, c, d where ak = bk and ck = bk and cj = dj and av < dv")
    [graph] = nodes(root, JoinGraph)
    assert graph.names == ("a", "b", "c", "d")
    assert classes(graph) == [["ak", "bk", "ck"], ["cj", "dj"]]
    assert list(map(show, graph.predicates)) == ["av < dv"]
    assert [column.name for column in graph.columns] == ["av"]
    assert [len(scan.fields) for scan in graph.inputs] == [2, 1, 2, 2]


def test_two_columns_of_one_input_in_a_class_become_its_filter():
    assert scan_filters("from a join b on ak = bk and aj = bk") == {"a": "ak = aj"}


def test_repeated_names_are_numbered():
    [graph] = nodes(plan(A.join(A, on="ak").join(A.alias("a_2"), on="ak")), JoinGraph)
    assert graph.names == ("a", "a_3", "a_2")


def test_operators_between_joins_do_not_break_the_graph():
    query = (
        A.join(B, left_on="ak", right_on="bk")
        .with_columns(total="av + bv", key="coalesce(bj, 0)")
        .filter("av * 2 > 0")
        .rename(ak="k")
        .select("k", "key", "total")
        .join(C, left_on="key", right_on="cj", how="left")
        .join(D, left_on="key", right_on="dj")
    )
    [graph] = nodes(plan(query), JoinGraph)
    assert graph.names == ("a", "b", "d")


def test_a_join_with_its_own_method_stays_binary():
    query = A.join(B, left_on="ak", right_on="bk", method="bloom").join(C, condition="aj = cj")
    [graph] = nodes(plan(query), JoinGraph)
    assert [join.method for join in nodes(graph.inputs[0], Join)] == ["bloom"]


def test_computed_keys_in_a_comma_join_leave_no_cross_product():
    root = plan("from a, b, c, d where ak = bk and cj = dj and av + 1 = dv")
    [graph] = nodes(root, JoinGraph)
    assert (len(graph.inputs), len(graph.classes)) == (4, 3)
    assert not nodes(root, Filter)


def test_an_or_gives_keys_and_a_filter_for_each_table():
    query = "from a, b where (ak = bk and av = 1 and bv = 2) or (ak = bk and av = 3 and bv = 4)"
    assert classes(*nodes(plan(query), JoinGraph)) == [["ak", "bk"]]
    assert scan_filters(query).keys() == {"a", "b"}


@pytest.mark.parametrize(
    ("query", "filtered"),
    [
        ("from a left join b on ak = bk and av > 1 and bv > 1", "b"),
        ("from a right join b on ak = bk and av > 1 and bv > 1", "a"),
        ("from a full join b on ak = bk and av > 1 and bv > 1", ""),
        ("from a semi join b on ak = bk and av > 1 and bv > 1", "ab"),
        ("from a anti join b on ak = bk and av > 1 and bv > 1", "b"),
        ("from a left join b on ak = bk where bv is null", ""),
        ("from a join b on ak = bk join c on ck = bk where ak < 5", "abc"),
        ("from a left join b on ak = bk where ak in (1, 2)", "ab"),
        ("from a left join b on ak = bk and bk = 1", "b"),
        ("from (from a limit 1) where av > 1", ""),
        ("from (select ak, sum(av) s from a group by ak) where ak > 1 and s > 1", "a"),
        ("from (select count(*) n from a) where n > 1", ""),
        ("from (from a union all from b) where av > 1", "ab"),
    ],
)
def test_where_filters_go(query, filtered):
    assert scan_filters(query).keys() == set(filtered)


@pytest.mark.parametrize(
    ("query", "kinds"),
    [
        ("from a left join b on ak = bk where bv > 0", []),
        ("from a left join b on ak = bk where bv > 0 or bj > 0", []),
        ("from a left join b on ak = bk where bv > 0 or av > 0", ["left"]),
        ("from a left join b on ak = bk where coalesce(bv, 1) > 0", ["left"]),
        ("from a left join b on ak = bk join c on bj = cj", []),
        ("from a left join b on ak = bk join c on bj is not distinct from cj", ["left"]),
        ("from a full join b on ak = bk where av > 0", ["left"]),
        ("from a full join b on ak = bk where bv > 0", ["right"]),
        ("from (from a left join b on ak = bk limit 1) where bv > 0", ["left"]),
    ],
)
def test_outer_joins_whose_nulls_are_rejected(query, kinds):
    assert [join.how for join in nodes(plan(query), Join)] == kinds


def test_what_can_fail_sees_no_new_rows():
    text = dx.scan(pa.table({"k": [1, 2, 3], "s": ["1", "oops", "2"]}))
    ones = pa.table({"k": [1, 3]})
    for guarded in (text.filter("s <> 'oops'"), text.join(ones, on="k")):
        numbers = guarded.with_columns(n="cast(s as int)")
        assert_same_rows(guarded.filter("cast(s as int) > 1").select("k"), [(3,)])
        assert_same_rows(numbers.filter("n > 1").select("k"), [(3,)])
        assert_same_rows(numbers.join(A, left_on="n", right_on="ak").select("k"), [(1,), (3,)])
        assert guarded.join(A, condition="cast(s as int) = ak").count() == 2
        assert guarded.join(A, condition="cast(s as int) < ak").count() == 1


def test_only_a_selective_semi_join_runs_before_the_graph():
    outer = "from a, b where ak = bk and aj in "
    [graph] = nodes(plan(outer + "(select cj from c group by cj having sum(cv) > 9)"), JoinGraph)
    assert [join.how for join in nodes(graph.inputs[0], Join)] == ["semi"]
    [graph] = nodes(plan(outer + "(select cj from c)"), JoinGraph)
    assert not nodes(graph, Join)


def test_unused_aggregates_and_filter_columns_are_dropped():
    root = plan(A.filter("aj > 0").group_by("ak").agg(n="count(*)", s="sum(av)").select("n"))
    [grouped] = nodes(root, Aggregate)
    assert [each.function for _, each in grouped.aggregates] == ["count"]
    assert [column.name for column in grouped.child.columns] == ["ak"]


def test_sorts_and_limits():
    assert not nodes(plan(A.sort("ak").join(B.sort("bk"), how="cross")), Sort)
    [limit] = nodes(plan(A.sort("ak").sort("-aj").select("av").limit(10, 2).limit(20, 3)), Limit)
    assert (type(limit.child), limit.count, limit.offset) == (Sort, 7, 5)
    assert not nodes(limit.child.child, Sort)


def test_projections_merge_unless_work_would_be_repeated():
    once = A.with_columns(x="av + 1").select(y="x * 2")
    twice = A.with_columns(x="av + 1").select(y="x * x")
    assert [len(nodes(plan(query), Project)) for query in (once, twice)] == [1, 2]


def test_a_shared_plan_is_rewritten_once_and_whole_if_a_use_has_no_filter():
    inner = dx.sql("from a, b where ak = bk", TABLES).node
    use = Shared(fresh(inner)[0], "token", inner.columns)
    predicate = call("gt", use.columns[0], literal(0))
    root = rewrite(Join(Filter(use, predicate), fresh(use)[0], "inner"))
    first, second = nodes(root, Shared)
    assert first.plan is second.plan
    assert isinstance(first.plan, JoinGraph)
    assert all(scan.predicate is None for scan in nodes(root, Scan))


def test_long_pipelines():
    query = A.select("ak")
    for _ in range(1200):
        query = query.with_columns(ak="ak + 1")
    assert_same_rows(query, [(1201,), (1202,)])


def test_a_chain_of_64_tables():
    tables = [pa.table({f"k{i}": [1, 2, i + 3], f"k{i + 1}": [1, 2, 0]}) for i in range(64)]
    query = dx.chain(tables).select("k64")
    assert len(nodes(plan(query), JoinGraph)[0].inputs) == 64
    assert_same_rows(query, [(1,), (2,)])
