"""Windows, grouping sets, unnest and the other analytic clauses, against DuckDB."""

# ruff: noqa: E501

from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from oracle import assert_matches_duckdb, assert_same_rows, duck, rows

import dxjoin as dx
from dxjoin.errors import EvaluationError, QueryError

NAN, INF = float("nan"), float("inf")
TABLES = {
    "a": pa.table(
        {
            "i": range(10),
            "k": [1, 2, 2, 3, None, 1, None, 1, 1, 2],
            "x": [10, 20, None, 30, 40, 20, None, 10, -5, 20],
            "s": ["p", "q", "p", None, "q", "r", None, "p", "", "q"],
            "f": [1e20, 1.0, NAN, 2.0, None, -1e20, INF, 0.0, -0.0, 3.0],
            "m": [Decimal("1.25"), None, Decimal("-3.50"), Decimal("9.99"), None] * 2,
            "d": [date(2020, 1 + n % 3, 29 - n) for n in range(10)],
            "t": [datetime(2021, 3, 28 + n // 3, 23 - 2 * n) for n in range(10)],
        }
    ),
    "b": pa.table({"k": [1, 1, 2, None, 4, 1], "y": [10, None, 25, 20, 30, 10], "j": range(6)}),
    "n": pa.table(
        {
            "i": range(5),
            "l": [[1, 2], [], None, [None, 3, 1], [2]],
            "r": [[{"k": 1}], [{"k": 2}, None], None, [], [{"k": None}]],
            "ll": [[[1], [2, 3]], [[]], None, [None, [4]], []],
        }
    ),
}

# A query that ends in a semicolon also has its row order checked.
QUERIES = """
select i, row_number() over w as n, sum(x) over (w rows 1 preceding) as v from a window w as (partition by k order by i)
select i, rank() over v as n from a window w as (partition by s), v as (w order by x desc)
select k, sum(x) as v, sum(sum(x)) over (order by k) as w, rank() over (order by count(*)) as r from a group by k
select k, count(*) as n, count(*) / sum(count(*)) over () as part from a group by all
select i from a order by sum(x) over (partition by k) desc, i;
select i, x from a qualify rank() over (partition by k order by x desc) = 1
select i, dense_rank() over (partition by k order by x) as r from a qualify r in (1, 2) and i > 0
select i, row_number() over (order by x, i) as r from a qualify 3 > r or i = 9
select * from (select i, k, row_number() over (partition by k order by i) as r from a) where k = 1 and i > 0
select i, row_number() over (order by i) as r from a qualify r in (select k from b)
select i, sum((select max(y) from b where b.k = a.k)) over (order by i) as v from a
select distinct k, count(*) over (partition by k) as n from a
select i, row_number() over () as r, lag(i) over () as p from (from a order by i desc)
select i, sum(f) over (order by i rows 1 preceding) as v, max(f) over (order by i rows 2 preceding) as w from a
select i, count(*) over (order by f range between 1 preceding and 1 following) as v from a
select i, sum(x) over (order by d range between interval 1 month preceding and current row) as v from a
select i, sum(x) over (order by t desc range between current row and interval 1 month following) as v from a
select i, sum(x) over (order by t range interval 30 hours preceding) as v, min(s) over (order by d range 3 preceding) as w from a
select i, sum(x) over (order by i rows between i % 3 preceding and i % 2 following) as v from a
select i, lag(x, k, i) over (order by i) as v, lead(s, -1, 'z') over (order by i) as w, ntile(k) over (order by i) as n from a
select i, lag(1) over (order by i) as v, sum(2) over (order by i) as w, count(null) over () as n, rank() over (order by 1) as r from a
select i, first(x) over (order by i desc) as v, last(x ignore nulls) over (order by i) as w from a
select i, median(x) over (partition by k) as v, count(distinct s) over () as n, mode(k) over () as o from a
select i, median(x) over (partition by k order by i rows 1 preceding) as v, count(distinct s) over (order by x) as n from a
select i, count(distinct x) over (order by k rows between unbounded preceding and unbounded following exclude ties) as n from a
select i, string_agg(s, '-') over (order by i desc) as v, list(x) over (partition by k order by i) as w from a
select i, arg_max(s, i) over (order by k) as v, bool_or(x > 20) over (order by i) as w, sum(x) filter (where k = 1) over (order by i) as u from a
select i, round(corr(i, x) over (order by i rows 4 preceding), 6) as v from a where i > 3 qualify i > 6
select i, lag(l) over (order by i) as v, rank() over (order by l) as r, count(*) over (partition by r) as n from n where i <> 3
select i, (select y from b where b.k = a.k order by j desc limit 1) as v from a
select i, (select y from b where b.j < a.i order by j desc limit 1 offset 1) as v from a
select i, (select y from (select y from b where b.k = a.k order by j desc limit 2) limit 1) as v from a
select 'c' as c, k, count(*) as n from a group by rollup (1, 2)
select i from a where x in (select y from b where b.k = a.k order by j limit 2)
select i, (select max(r) from (select rank() over (order by y) as r from b where b.k = a.k)) as v from a
select distinct on (k) i, k from a order by k, x desc, i;
select distinct on (k, 2) i, s from a order by i desc;
select distinct on (z) k + 1 as z from a
select k, s, sum(x) as v, count(*) as n, grouping(k, s) as g, grouping_id(s) as h from a group by rollup (k, s)
select k, s, avg(x) as v, min(d) as w from a group by cube (k, s) having grouping(k) = 0 or count(*) > 2
select k, s, count(distinct x) as n, median(i) as v from a group by grouping sets ((k), (s), (), (k))
select k, s, x, round(stddev(i), 6) as v from a group by k, rollup ((s, x))
select k + 1 as j, sum(k) as v from a group by rollup (k + 1) order by grouping(k + 1), j;
select count(*) as n, sum(x) as v, k from a where i < 0 group by rollup (k)
select * from (select k, s, count(*) as n from a group by cube (1, 2)) where k is null
select k, s from a group by grouping sets (k, rollup (s), ())
select 1 as one from a group by ()
select k, grouping(k) as g from a group by k
select k, rank() over (partition by grouping(k) order by sum(x)) as r from a group by rollup (k)
select k, x from a except all select k, y from b
select k from a intersect all select k from b
select k from b except all select k from a intersect all select 1
select i, j from a left join b on a.k = b.k and y in (select x from a)
select i, j from a full join b on a.k = b.k and x > (select min(y) from b)
select i, j from a right join b on a.k = b.k and exists (select 1 from a c where c.x = b.y)
select i, j from a left join b on a.k = b.k and exists (select 1 from a c where c.x = b.y and c.i > a.i)
select i, j from a left join b on y = (select max(y) from b c where c.k = a.k)
select i, j, y from a asof join b on a.k = b.k and a.i >= b.j
select i, j, y from a asof left join b on b.j > a.i - 3
select * from (select k, i as j from a) l asof left join b using (k, j)
select i, unnest(l) as e from n
select i, unnest(l) + 1 as e, unnest(r) as q from n
select unnest(e) as q from (select unnest(ll) as e from n)
select unnest(l) as e, count(*) as c from n group by e
select i, e from n, unnest(l) u(e) where e > 1 and i < 4
select n.i, y from n cross join unnest(r) u(e) join b on b.k = e.k
select i, (select max(e) from unnest(l) u(e)) as m from n
select i, (select max(v) from (select sum(j) over (partition by a.i order by j) as v from b where b.k = a.k)) as m from a
select * from unnest([3, 1, null]) t(v)
select i from n where exists (select 1 from (select i as j, unnest(l) as e from n) where j = n.i and e = 2)
"""

REFUSED = {
    "select i from a where rank() over () = 1": "QUALIFY",
    "select rank() over () r from a where r = 1": "QUALIFY",
    "select sum(rank() over ()) from a": "aggregate cannot use a window",
    "select rank() over (order by rank() over ()) from a": "cannot use another",
    "select rank() over w from a": "no window 'w'",
    "select rank() over w from a window w as (w)": "no window 'w'",
    "select rank(x) over () from a": "takes 0",
    "select abs(x) over () from a": "cannot be used with OVER",
    "select sum(x) over (order by i, k range 1 preceding) from a": "exactly one key",
    "select sum(x) over (order by i range -1 preceding) from a": "not negative",
    "select sum(x) over (order by i rows between current row and 1 preceding) from a": "starts after",
    "select k, sum(x) over () from a group by k": "neither grouped",
    "select grouping(x) from a group by rollup (k)": "keys of the GROUP BY",
    "select 1 from a group by cube (i, k, x, s, f, m, d, t, i + 1)": "512 grouping sets",
    "select unnest(x) from a": "takes a list",
    "select i from a asof join b on a.k = b.k": "exactly one inequality",
}


@pytest.mark.parametrize("text", QUERIES.strip().splitlines())
def test_a_query_gives_duckdbs_rows(text):
    expected, query = duck(text, **TABLES), dx.sql(text, tables=TABLES)
    assert query.columns == expected.column_names
    for options in ({}, {"partition_rows": 3, "buckets": 3}):
        assert_same_rows(query.options(**options), expected, ordered=text.endswith(";"))


@pytest.mark.parametrize("text", REFUSED)
def test_a_mistake_is_named(text):
    with pytest.raises(QueryError, match=REFUSED[text]):
        dx.sql(text, tables=TABLES)


@pytest.mark.parametrize("call", ["ntile(0) over ()", "sum(x) over (rows x preceding)"])
def test_a_bad_count_is_an_error(call):
    with pytest.raises(EvaluationError):
        dx.sql(f"select {call} from a", tables=TABLES).to_arrow()


@pytest.mark.parametrize("options", [{}, {"partition_rows": 2, "buckets": 2}])
def test_sums_are_exact_or_an_error(options):
    def running(values, type):
        table = pa.table({"i": range(len(values)), "v": pa.array(values, type)})
        text = "select sum(v) over (order by i rows 3 preceding) from t order by i"
        return [total for (total,) in rows(dx.sql(text, tables={"t": table}).options(**options))]

    big = 2**63 - 1
    assert running([big] * 5, pa.int64()) == [big * n for n in (1, 2, 3, 4, 4)]
    with pytest.raises(EvaluationError, match="overflows"):
        running([9 * 10**37] * 4, pa.decimal128(38, 0))


@pytest.mark.parametrize(
    ("left", "right"), [("k, x", "k, y"), ("k, x, k, i", "k, y, 1, j"), ("x, 1, k", "y, k, k")]
)
@pytest.mark.parametrize("where", ["true", "k is not null", "y > 0 and k > 0", "false", "j < i"])
def test_rows_compare_with_a_subquery_in_three_values(left, right, where):
    """The answer is spelled out, a column at a time."""
    pairs = zip(left.split(", "), right.split(", "), strict=True)
    qualified = [(f"a.{x}" if x.isalpha() else x, y) for x, y in pairs]
    equal = " and ".join(f"{x} = {y}" for x, y in qualified)

    def any_row(test):
        some = f"exists (select 1 from b where {where} and ({test}) is "
        return f"case when {some} true) then true when {some} null) then null else false end"

    subquery = f"(select {right} from b where {where})"
    text = f"select i, ({left}) in {subquery}, ({left}) = all {subquery} from a"
    spelled = f"select i, {any_row(equal)}, not {any_row(f'not ({equal})')} from a"
    assert_matches_duckdb(dx.sql(text, tables=TABLES), spelled, **TABLES)
    kept = dx.sql(f"select i from a where ({left}) not in {subquery}", tables=TABLES)
    assert_matches_duckdb(kept, f"select i from a where not {any_row(equal)}", **TABLES)


@pytest.mark.parametrize("how", ["left", "right", "full"])
def test_a_subquery_in_an_outer_join_may_read_both_sides(how):
    on = "a.k = b.k and exists (select 1 from a c where c.x = b.y and c.i > a.i)"
    spelled = (
        f"with p as (select i, j from a join b on {on}) select * from p "
        f"union all select i, null from a anti join p using (i) where '{how}' <> 'right' "
        f"union all select null, j from b anti join p using (j) where '{how}' <> 'left'"
    )
    query = dx.sql(f"select i, j from a {how} join b on {on}", tables=TABLES)
    assert_matches_duckdb(query, spelled, **TABLES)
