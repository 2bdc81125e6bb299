"""The joins that one subquery becomes, with SQL's rules for nulls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from dxjoin.expr import aggregate, call, literal
from dxjoin.expr.functions.base import BOOLEAN
from dxjoin.expr.tree import Call, Column, Expr, conjunction, conjuncts, substitute
from dxjoin.plan.derive import shared
from dxjoin.plan.logical import Aggregate, Filter, Join, Limit, Node, Project, Sort
from dxjoin.plan.traverse import fresh
from dxjoin.sql.decorrelate import Decorrelator, free_columns
from dxjoin.sql.functions import NULL
from dxjoin.sql.grouping import Grouping

_HASHED_COLUMNS = 3
"""Finding the rows that nulls leave undecided takes a join for each subset of so many columns."""


@dataclass(frozen=True)
class Subquery:
    """`kind` is scalar, exists, or the comparison of `operands` that any row must pass."""

    kind: str
    plan: Node
    operands: tuple[Expr, ...] = ()


def filtered_by(outer: Node, subquery: Subquery, wanted: bool) -> Node:
    """The rows for which the test is true; or, if not `wanted`, false rather than null."""
    if wanted or subquery.kind == "exists":
        return _match(outer, subquery, "semi" if wanted else "anti")
    subquery = _computed_once(subquery)
    plan, unknown = _unknown(_match(outer, subquery, "anti"), subquery)
    return Filter(plan, call("not", unknown))


def joined_with(outer: Node, subquery: Subquery) -> tuple[Node, Expr]:
    if subquery.kind == "scalar":
        return _scalar(outer, subquery.plan)
    mark = Column.new("matched", BOOLEAN)
    if subquery.kind == "exists":
        return _match(outer, subquery, "mark", mark), mark
    subquery = _computed_once(subquery)
    plan, unknown = _unknown(_match(outer, subquery, "mark", mark), subquery)
    return plan, call("case", mark, literal(True), unknown, NULL, literal(False))


def _match(outer: Node, subquery: Subquery, how: str, mark: Column | None = None) -> Node:
    plan, values = _peeled(subquery.plan, only_existence=subquery.kind == "exists")
    tests = [_comparison(subquery, values)] if subquery.operands else []
    return _exists(outer, plan, tests, how, mark)


def _comparison(subquery: Subquery, values: Sequence[Expr]) -> Expr:
    """Rows are equal if all their columns are, and are ordered by the first that are not."""
    kind, pairs = subquery.kind, list(zip(subquery.operands, values, strict=True))
    if kind in ("eq", "ne"):
        return call("and" if kind == "eq" else "or", *(call(kind, *pair) for pair in pairs))
    result = call(kind, *pairs[-1])
    for pair in reversed(pairs[:-1]):
        result = call("or", call(kind[0] + "t", *pair), call("and", call("eq", *pair), result))
    return result


def _exists(outer: Node, plan: Node, tests: Sequence[Expr], how: str, mark: Column | None) -> Node:
    inner, rising = Decorrelator(outer).pull(plan)
    condition = conjunction(part for test in (*rising, *tests) for part in conjuncts(test))
    return Join(outer, inner, how, condition, mark=mark)


def _peeled(plan: Node, *, only_existence: bool = False) -> tuple[Node, list[Expr]]:
    """The plan below its last projections and sorts, and its columns as expressions over that."""
    values: list[Expr] = list(plan.columns)
    while True:
        match plan:
            case Project():
                values = [substitute(value, dict(plan.exprs)) for value in values]
            case Sort():
                pass
            case Limit(offset=0) if only_existence and plan.count != 0:
                pass
            case _:
                return plan, values
        plan = plan.child


def _computed_once(subquery: Subquery) -> Subquery:
    return (
        subquery if free_columns(subquery.plan) else replace(subquery, plan=shared(subquery.plan))
    )


def _unknown(outer: Node, subquery: Subquery) -> tuple[Node, Expr]:
    """Whether a null takes part in one of the comparisons, which two counts suffice to tell."""
    if len(subquery.operands) > 1:
        return _row_unknown(outer, subquery)
    plan, (value,) = _peeled(fresh(subquery.plan)[0])
    grouping = Grouping()
    rows, known = (grouping.add_call(aggregate("count", arg)) for arg in (None, value))
    joined, counts = Decorrelator(outer).join_aggregate(grouping.over(plan))
    null_operand = call("and", call("is_null", subquery.operands[0]), call("gt", rows, literal(0)))
    return joined, substitute(call("or", call("gt", rows, known), null_operand), counts)


def _row_unknown(outer: Node, subquery: Subquery) -> tuple[Node, Expr]:
    """Whether a comparison of rows is null, given that none is true.

    Two rows might be equal if they are so in some columns, and have a null in each of the rest.
    Each choice of those columns is a hash join with a few distinct rows for each key.
    """
    operands, marks = subquery.operands, list[Column]()
    hashed = range(min(len(operands), _HASHED_COLUMNS) if subquery.kind == "eq" else 0)
    choices = (
        c for n in range(min(len(hashed) + 1, len(operands))) for c in combinations(hashed, n)
    )
    for equal in choices:
        plan, values = _peeled(fresh(subquery.plan)[0])
        grouping, tests = Grouping(), list[Expr]()
        for position, (operand, value) in enumerate(zip(operands, values, strict=True)):
            nullable = position in hashed and position not in equal
            grouping.add_key(key := call("is_null", value) if nullable else value)
            values[position] = column = grouping.keys[key]
            if nullable:
                tests.append(call("or", call("is_null", operand), column))
            elif position in hashed:
                tests.append(call("eq", operand, column))
        rest = replace(subquery, operands=operands[len(hashed) :])
        if rest.operands:
            tests.append(call("coalesce", _comparison(rest, values[len(hashed) :]), literal(True)))
        marks.append(Column.new("undecided", BOOLEAN))
        outer = _exists(outer, grouping.over(plan), tests, "mark", marks[-1])
    return outer, call("or", *marks)


def _scalar(outer: Node, plan: Node) -> tuple[Node, Expr]:
    decorrelator = Decorrelator(outer)
    below, (value,) = _peeled(plan)
    if not isinstance(below, Aggregate) or below.keys:
        grouping = Grouping()
        first, rows = map(grouping.add_call, (aggregate("any", value), aggregate("count")))
        below, value = grouping.over(below), Call("only_row", (first, rows), plan.columns[0].type)
        plan = Project(below, ((Column.new(plan.columns[0].name, value.type), value),))
    if not decorrelator.is_correlated(plan):
        return Join(outer, plan, "inner"), plan.columns[0]
    joined, counts = decorrelator.join_aggregate(below)
    return joined, substitute(value, counts)
