"""SQL statements against DuckDB, and the refusal of what is outside the subset."""

from decimal import Decimal

import pyarrow as pa
import pytest
from oracle import assert_same_rows, duck, rows

import dxjoin as dx
from dxjoin.errors import EvaluationError, QueryError
from dxjoin.plan.logical import Aggregate, Join, Shared
from dxjoin.plan.traverse import walk
from dxjoin.planner.rewrites import rewrite
from dxjoin.sql import bind_statement

TABLES = {
    "a": pa.table(
        {
            "k": [1, 2, 2, 3, None, 5, None],
            "x": [10, 20, None, 30, 40, 20, None],
            "s": ["p", "q", "p", None, "q", "r", None],
        }
    ),
    "b": pa.table(
        {
            "k": pa.array([1, 1, 2, None, 4, 5], pa.int32()),
            "y": [10, None, 25, 20, 30, 20],
            "f": [0.5, float("nan"), -1.0, None, 2.0, 0.5],
        }
    ),
    "c": pa.table({"K": [1, 2, 4], "2B": [Decimal("1.50"), None, Decimal("-2.25")]}),
}

# Rows and column names must be DuckDB's. A query that has a comment also has its row order checked.
QUERIES = """
select 1 + 1, 'a' as b
select 1 where false
select count(*)
from a
select A.K, X from A
select "2B", k from c;
select * exclude (x) replace (k + 1 as k) rename (s as t) from a
select b.*, a.x from a join b on a.k = b.k
select k as j, j + 1 as l from a where l > 2
select * from a join b using (k)
select * from a left join b using (k) left join c using (k)
select *, a.k as l, b.k as r from a right join b using (k)
select * from a full join b using (k) full join c using (k)
select * from a natural join b
select * from a semi join b on a.k = b.k and x <= y
select * from a anti join b using (k)
select x, y from a cross join b where x = y
select x, y, "2B" from a, b right join c on b.k = c.k
select x, y from a, b join c on a.k = c.k and b.k = c.k
select x, y, "2B" from a left join (b join c using (k)) on a.k = b.k
select x, y from a left join b on a.k = b.k and x > 10 where y is null
select x, y from a join b on a.k = b.k and y in (select x from a)
select x, y from a, b where (a.k = b.k and x = 10) or (a.k = b.k and y = 20)
select l.k, r.x from a l join a as r on l.k + 1 = r.k
select * from (select k, x from a) t(i) join (values (1, 'u'), (2.5, null)) v(i, w) using (i)
values (1, 'a'), (null, 'b')
with t as (select k, sum(x) n from a group by k) select l.k, r.n from t l join t r on l.n = r.n
with a as (select k + 1 as k from a), t(j) as (select * from a) select * from t, a where j = k
select * from (with t as (select k from a) select * from t) join c using (k)
select count(*), count(x), sum(x), avg(x), min(s), max(s), count(1), count(null) from a
select count(*), sum(x), avg(x), min(s), stddev(x), count(distinct x) from a where k > 9
select s, k, sum(x), count(x) from a group by s, k
select k % 2 as odd, sum(x) / count(*) as r from a group by odd
select k % 2 + 1, max(x) from a group by k % 2 having count(*) > 1
select s, k + 1, sum(x) from a group by all
select s, min(k) from a group by 1
select s, sum(x) as x from a group by s having x > 20
select sum(x) from a having sum(x) > 999
select 'all' as g, count(*) from a where k > 9 group by g
select k, variance(y), var_pop(y), stddev(y), stddev_pop(y) from b group by k
select k, min(f), max(f), sum(f) from b group by k
select sum("2B"), avg("2B"), max("2B") from c
select count(*) filter (where x > 10), sum(x) filter (where s = 'p') from a
select s, bool_and(x > 10), bool_or(x > 10), count_if(k > 1), sum(k > 1) from a group by s
select s, count(distinct x), sum(distinct x), avg(distinct x), count(*), min(k) from a group by s
select s, count(distinct x), count(distinct k), var_pop(x), stddev(distinct x) from a group by s
select count(distinct x), count(distinct s), count(*) from a
select k, count(distinct k), any_value(k + 1) from a group by k
select distinct s, k > 1 from a
select distinct 1 from a
select k from a union all select y from b union all select 0.5
select k, s from a union select k, null from b
select k from a except select k from b
select k from a intersect select k from b
select 1 as n union select 2 intersect select 2 except select 3
select * from a where (k, x) in ((1, 10), (2, 20)) or (k, s) = (5, 'r')
(select k from a order by k limit 2) union all (select k from b order by k desc limit 1)
select k from a union select k from b order by k desc limit 3 -- ordered
select k, x from a order by k desc, x nulls first -- ordered
select x from a order by s, -k, 1 -- ordered
select -x as x from a order by x -- ordered
select * from a order by all desc -- ordered
select f from b order by f -- ordered
select [k, x] as l from a order by l -- ordered
select x from a order by {'s': s, 'l': [k, x]} desc -- ordered
select s from a group by s order by sum(x) desc, s -- ordered
select distinct k from a order by -k limit 2 offset 1 -- ordered
select k from a order by k offset 5 -- ordered
select k from a order by k fetch first 2 rows only -- ordered
select k from a limit 0
select k from a limit all
select * from a where k in (select k from b)
select * from a where k not in (select k from b)
select * from a where k not in (select k from c)
select * from a where k not in (select k from c where k > 9)
select * from a where x not in (select y from b where b.k = a.k)
select * from a where (k, x) in (select k, y from b)
select * from a where x = 40 or k in (select k from c)
select k in (select k from b) as i, k not in (select k from c) as n from a
select x in (select y from b where b.k = a.k) as i from a
select x > any (select y from b) as g, x >= all (select y from b where b.k = a.k) as h from a
select * from a where x < all (select y from b where y > 10)
select * from a where exists (select * from b where b.k = a.k and y <> x)
select * from a where not exists (select 1 from b where b.k = a.k limit 1)
select * from a where exists (select 1 from c where k > 3) and not exists (from c where k > 9)
select * from a where exists (select count(*) from b where b.k = a.k)
select * from a where exists (select 1 from b where b.k = a.k group by y having count(y) = 0)
select exists (select 1 from b where y > x) as e from a
select x - (select avg(y) from b) as d, (select k from c where k > 9) as n from a
select k, (select count(*) from b where b.k = a.k) as n from a
select k, (select coalesce(sum(y), -1) + x from b where b.k + 1 = a.k) as n from a
select * from a where (select count(y) from b where b.k = a.k) = 0
select k, (select count(*) from b where b.k < a.k or a.k is null) as n from a
select k, (select sum(y * x) from b where b.k = a.k and x > 10) as n from a
select k, (select count(*) from b where b.k = a.k having count(*) < 2) as n from a
select k, (select "2B" from c where c.k = a.k) as n, (select x) as m from a
select (select y from b where b.k = a.k) as n from a where k > 1
select k, (select x from a t where t.s = a.s order by k desc, x limit 1) as n from a
select k, (select f + x from b where b.k >= a.k order by y nulls first, f limit 1) as n from a
select k, (select k from b where b.k = a.k limit 1) as n from a
from a where exists (with t as (select count(*) n from b where b.k = a.k) from t, t u where t.n = 1)
select (select y from b order by y desc limit 1) as n
select k, (select count(*) from (select distinct y from b where y <= x)) as n from a
select k, (select max(y) from b where b.k = a.k) as n from a group by k
select s, sum((select count(*) from b where b.k = a.k)) as n from a group by s
select s from a group by s having sum(x) in (select y from b)
select (select max(y) from b where b.k = a.k) as m, count(*) from a group by m
select k from a order by (select count(*) from b where b.k = a.k), k -- ordered
from a where exists (from b where b.k = a.k and exists (from c where c.k = b.k and c.k * 10 = x))
from a where x > (select min(y) from b where y < (select sum(c.k) * 9 from c where c.k <= a.k))
from a where k in (select c.k from c left join b on b.k = c.k and y = x where y is null)
""".strip().splitlines()


@pytest.mark.parametrize("text", QUERIES)
def test_the_answer_is_duckdbs(text, both_paths):
    actual = dx.sql(text, tables=TABLES).options(partition_rows=3, buckets=2).to_arrow()
    expected = duck(text, **TABLES)
    assert_same_rows(actual, expected, ordered="-- ordered" in text)
    assert actual.column_names == expected.column_names


def test_repeated_names_are_numbered():
    query = dx.sql("select * from a join b on a.k = b.k", tables=TABLES)
    assert query.to_arrow().column_names == ["k", "x", "s", "k_1", "y", "f"]


@pytest.mark.parametrize("aggregation", ["hash", "sort", "adaptive"])
def test_aggregates_keep_their_precision_across_partitions(aggregation):
    table = pa.table(
        {"v": [1e9 + 1, 1e9 + 2, 1e9 + 3], "n": [2**62, 2**62, None], "g": [None, None, None]}
    )
    for ending in ("", "group by g"):
        query = dx.sql(f"select variance(v), sum(n), avg(n) from t {ending}", tables={"t": table})
        result = query.options(partition_rows=2, aggregation=aggregation)
        assert rows(result) == [(1.0, 2**63, 2.0**62)]


def test_a_group_of_nulls_is_kept():
    query = dx.sql("select k, s, sum(x), count(x) from a where x is null group by all", TABLES)
    assert_same_rows(query, [(2, "p", None, 0), (None, None, None, 0)])


@pytest.mark.parametrize("inner", ["select y from b", "select y from b where b.k = a.k"])
def test_a_scalar_subquery_with_several_rows_is_an_error(inner):
    with pytest.raises(EvaluationError, match="more than one row"):
        dx.sql(f"select ({inner}) from a", tables=TABLES).to_arrow()


def plan_nodes(text):
    bound = bind_statement(text, lambda name: dx.scan(TABLES[name]).relation)
    return list(walk(rewrite(bound.plan)))


def test_not_in_is_a_keyed_anti_join_on_a_subquery_that_runs_once():
    nodes = plan_nodes("select * from a where k not in (select k from b)")
    assert [len(n.keys) for n in nodes if isinstance(n, Join) and n.how == "anti"] == [1]
    assert len({node.token for node in nodes if isinstance(node, Shared)}) == 1


def test_count_distinct_first_groups_by_its_argument():
    nodes = plan_nodes("select s, count(distinct x), count(*) from a group by s")
    keys = [[key.name for key in node.keys] for node in nodes if isinstance(node, Aggregate)]
    assert keys == [["s"], ["s", "x"]]


REFUSED = """
TABLESAMPLE | select * from a tablesample 10%
TABLESAMPLE | select * from a using sample 2
Several statements | select 1; select 2
INSERT | insert into a values (1)
DELETE | with t as (select 1) delete from a
COPY | copy a to 'out.csv'
RECURSIVE | with recursive t as (select 1) select * from t
POSITIONAL | select * from a positional join b
LATERAL | select * from a, lateral (select x)
table function | select * from read_csv('a.csv')
PIVOT | select * from a pivot (sum(x) for k in (1))
twice | with t as (select 1), t as (select 2) select * from t
PERCENT | select * from a limit 10%
INTO | select * into t from a
schema | select * from main.a
COLLATE | select s collate nocase from a
SYMMETRIC | select k between symmetric 2 and 1 from a
has no value | select ? from a
COLUMNS | select columns('k') from a
interval of months | select interval 1 month
ON or USING | select * from a join b
a.k or b.k | select k from a, b
Did you mean 'y' | select b.yy from a, b
no table 'z' | select z.k from a
neither grouped | select k, x from a group by k
neither grouped | select (select max(y) from b where y = x) from a group by k
nested | select sum(count(*)) from a
not allowed here | select * from a where count(*) > 1
Use HAVING | select count(*) as n from a where n > 1
between 1 and 1 | select k from a order by 2
DISTINCT, ORDER BY | select distinct k from a order by x
not negative | select k from a limit -1
2 columns | select * from a where k in (select k, y from b)
1 and 2 columns | select k from a union select k, y from b
mixes | select k from a union select s from a
CAST | select * from a join b on s = y
is a VARCHAR | select * from a where s
Syntax error on line 1 | select * from a where
""".strip().splitlines()


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_names_its_cause(case):
    cause, text = case.split(" | ")
    with pytest.raises(QueryError) as caught:
        dx.sql(text, tables=TABLES)
    # The cause must be in the message's own words, not only in the SQL that it quotes.
    message = str(caught.value)
    assert cause.lower() in message.partition("supported:")[0].lower()
    assert "\n" not in message
