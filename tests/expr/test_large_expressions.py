"""Expressions of the size that programs generate."""

import pickle
import subprocess
import sys
from functools import reduce

import pyarrow as pa
import pytest
from oracle import rows

import dxjoin as dx
from dxjoin.errors import EvaluationError, QueryError
from dxjoin.sql.expressions import bind_expression

XS = [0, 1, 7, 59, 1999, 5000]
TABLE = pa.table({"x": XS})


def nested(count, wrap, inner="x"):
    return reduce(wrap, range(count), inner)


def branches(count, test, result):
    return " ".join(f"when {test.format(n)} then {result.format(n)}" for n in range(count))


CASES = {
    "parentheses": ("(" * 900 + "x" + ")" * 900, lambda x: x),
    "sum": (" + ".join(["x"] * 500), lambda x: 500 * x),
    "sum to the right": (nested(200, lambda e, n: f"x + ({e})"), lambda x: 201 * x),
    "quotients": ("x" + " / 1" * 100, lambda x: x),
    "cases in else": (
        nested(300, lambda e, n: f"case when x = {n} then x + 1 else {e} end"),
        lambda x: x + (x < 300),
    ),
    "cases in then": (
        nested(60, lambda e, n: f"case when x > {n} then {e} else -1 end", "100 // x"),
        lambda x: 100 // x if x > 59 else -1,
    ),
    "nullifs": (nested(60, lambda e, n: f"nullif({e}, {n})"), lambda x: x if x > 59 else None),
    "roundings": (nested(40, lambda e, n: f"round({e}, 1)", "x / 2"), lambda x: x / 2),
    "lookup": (
        f"case x {branches(2000, '{}', '-{}')} when 7 then 0 else 9 end",
        lambda x: -x if x < 2000 else 9,
    ),
    "guarded branches": (
        f"case {branches(99, 'x <= {}', '{} // (x + 1)')} when 9 // (x - 7) = 0 then 5 end",
        lambda x: x // (x + 1) if x < 99 else 5,
    ),
    "ors": (" or ".join(f"x * 2 = {n}" for n in range(400)), lambda x: x < 200),
    "coalesce": (
        f"coalesce({', '.join(f'if(x = {n}, {n}, null)' for n in range(70))}, 1 // x)",
        lambda x: x if x < 70 else 0,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_large_expression_has_its_answer(name):
    text, value = CASES[name]
    query = dx.sql(f"select x, {text} from t", {"t": TABLE})
    assert sorted(rows(query)) == [(x, value(x)) for x in XS]


def test_a_deep_expression_goes_through_every_part_of_a_plan(client):
    total = CASES["sum"][0]
    text = f"""select {total} as k, median({total}), arg_max(x, y)
        from t join (select x as y from t) on {total} = y * 500
        where {total} > 500 group by {total} order by k"""
    query = dx.sql(text, {"t": TABLE})
    assert rows(query) == [(500 * x, 500 * x, x) for x in XS[2:]]
    assert "x + x" in str(query.explain())
    assert dx.scan(TABLE).with_columns(k=total).filter(f"{total} < k + x").count() == len(XS) - 1


def test_a_deep_expression_is_hashed_compared_and_pickled():
    relation = dx.scan(TABLE).relation
    for name in ("sum", "nullifs"):
        first, second = (bind_expression(CASES[name][0], relation) for _ in range(2))
        assert len({first, second, pickle.loads(pickle.dumps(first))}) == 1


def test_an_error_deep_inside_cases_is_found():
    text = nested(30, lambda e, n: f"case when x > {-n} then {e} else -1 end", "1 // (x - 7)")
    with pytest.raises(EvaluationError, match="division by zero"):
        dx.sql(f"select {text} from t", {"t": TABLE}).to_arrow()


@pytest.mark.parametrize("text", ["(" * 1001 + "x" + ")" * 1001, "not " * 50_000 + "x"], ids=len)
def test_nesting_past_the_limit_is_refused(text):
    with pytest.raises(QueryError, match="limit is 1,000"):
        dx.sql(f"select {text} from t", {"t": TABLE})


def test_a_long_case_and_a_long_sum_hold_few_columns():
    """Each of their columns takes 0.8 MB."""
    code = """
import numpy as np, polars as pl, resource, dxjoin as dx
from dxjoin import expr
from dxjoin.sql.expressions import bind_expression
frame = pl.DataFrame({"x": np.arange(100_000) % 2500})
relation = dx.scan(frame).relation
values = [bind_expression(text, relation) for text in input().split(";")]
before = resource.getrusage(0).ru_maxrss
results = expr.evaluate(dict(zip("ab", values)), frame.rename({"x": relation.plan.columns[0].id}))
print(*results.sum().row(0), (resource.getrusage(0).ru_maxrss - before) // 1024)
"""
    texts = f"case {branches(2000, 'x <= {}', 'x')} end; {CASES['sum'][0]}"
    done = subprocess.run([sys.executable, "-c", code], input=texts, text=True, capture_output=True)
    case, total, megabytes = map(int, done.stdout.split())
    assert (case, total) == (40 * sum(range(2000)), 500 * 40 * sum(range(2500)))
    assert megabytes < 150 or sys.platform != "linux"
