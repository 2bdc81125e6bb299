"""Subqueries in expressions, as semi, anti, mark and grouped joins.

While a clause is bound, a subquery is a placeholder call. It is joined in later, once it is known
whether it applies to rows or to groups, and whether it decides a filter by itself.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from dxjoin.errors import QueryError
from dxjoin.expr import aggregate, call, literal
from dxjoin.expr.functions.base import BOOLEAN
from dxjoin.expr.parse import Syntax, refuse
from dxjoin.expr.tree import Call, Column, Expr, Literal, conjunction, conjuncts, substitute
from dxjoin.plan.building import where
from dxjoin.plan.derive import shared
from dxjoin.plan.logical import Aggregate, Filter, Join, Limit, Node, Project, Sort
from dxjoin.plan.traverse import fresh, walk
from dxjoin.sql.decorrelate import Decorrelator, free_columns
from dxjoin.sql.functions import NULL
from dxjoin.sql.grouping import Grouping, ungrouped
from dxjoin.sql.relation import Relation

QueryBinder = Callable[[Syntax, tuple[Relation, ...]], Relation]
"""Binds a query, given the relations of the queries around it."""

_PLACEHOLDER = "subquery"


@dataclass(frozen=True)
class _Subquery:
    """`kind` is scalar, exists, or the comparison of `operands` that any row must pass."""

    kind: str
    plan: Node
    operands: tuple[Expr, ...] = ()


class Subqueries:
    """Those of one SELECT. `hidden` are the columns that its GROUP BY has put out of reach."""

    def __init__(self, bind_query: QueryBinder) -> None:
        self._bind_query = bind_query
        self._found: list[_Subquery] = []
        self.hidden: Collection[Column] = ()

    def bind(
        self, kind: str, query: Syntax, operands: tuple[Expr, ...], scopes: tuple[Relation, ...]
    ) -> Expr:
        plan = self._bind_query(query, scopes).plan
        width, wanted = len(plan.columns), max(len(operands), 1)
        if kind != "exists" and width != wanted:
            raise QueryError(f"A subquery gives {width} columns where {wanted} must be selected.")
        self._found.append(_Subquery(kind, plan))
        type = plan.columns[0].type if kind == "scalar" else BOOLEAN
        return Call(_PLACEHOLDER, (literal(len(self._found) - 1), *operands), type)

    def filter(self, plan: Node, predicate: Expr) -> Node:
        """The rows that pass. Plain terms go first, where they can become the keys of joins."""
        terms = conjuncts(predicate)
        nested = [term for term in terms if self._found and _has_placeholder(term)]
        plan = where(plan, (term for term in terms if term not in nested))
        for term in nested:
            test, wanted = term, True
            while isinstance(test, Call) and test.function == "not":
                test, wanted = test.args[0], not wanted
            if isinstance(test, Call) and (subquery := self._take(test, "scalar")):
                plan, operands = self.resolve(plan, subquery.operands)
                plan = _filtered(plan, replace(subquery, operands=tuple(operands)), wanted)
            else:
                plan, (term,) = self.resolve(plan, [term])
                plan = Filter(plan, term)
        return plan

    def resolve(self, plan: Node, values: Sequence[Expr]) -> tuple[Node, list[Expr]]:
        """The plan joined with the subqueries in the values, and the values restated over it."""
        done: dict[Expr, Expr] = {}

        def visit(value: Expr) -> Expr:
            nonlocal plan
            if not isinstance(value, Call) or not self._found:
                return value
            if value not in done:
                result: Expr = replace(value, args=tuple(map(visit, value.args)))
                if isinstance(result, Call) and (subquery := self._take(result)):
                    plan, result = _joined(plan, subquery)
                done[value] = result
            return done[value]

        restated = [visit(value) for value in values]
        return plan, restated

    def _take(self, value: Call, but: str = "") -> _Subquery | None:
        """A copy of the subquery that the call stands for, if it is a placeholder."""
        match value:
            case Call("subquery", (Literal(index), *operands)) if self._found[index].kind != but:
                subquery = self._found[index]
                for column in free_columns(subquery.plan).intersection(self.hidden):
                    raise ungrouped(column)
                return _Subquery(subquery.kind, fresh(subquery.plan)[0], tuple(operands))
        return None


def _has_placeholder(value: Expr) -> bool:
    return isinstance(value, Call) and (
        value.function == _PLACEHOLDER or any(map(_has_placeholder, value.args))
    )


def _filtered(outer: Node, subquery: _Subquery, wanted: bool) -> Node:
    """The rows for which the test is true; or, if not `wanted`, false rather than null."""
    if wanted or subquery.kind == "exists":
        return _match(outer, subquery, "semi" if wanted else "anti")
    subquery = _computed_once(subquery)
    plan, unknown = _unknown(_match(outer, subquery, "anti"), subquery)
    return Filter(plan, call("not", unknown))


def _joined(outer: Node, subquery: _Subquery) -> tuple[Node, Expr]:
    if subquery.kind == "scalar":
        return _scalar(outer, subquery.plan)
    mark = Column.new("matched", BOOLEAN)
    if subquery.kind == "exists":
        return _match(outer, subquery, "mark", mark), mark
    subquery = _computed_once(subquery)
    plan, unknown = _unknown(_match(outer, subquery, "mark", mark), subquery)
    return plan, call("case", mark, literal(True), unknown, NULL, literal(False))


def _match(outer: Node, subquery: _Subquery, how: str, mark: Column | None = None) -> Node:
    plan, values = _peeled(subquery.plan, only_existence=subquery.kind == "exists")
    tests = [call(subquery.kind, *pair) for pair in zip(subquery.operands, values, strict=False)]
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


def _computed_once(subquery: _Subquery) -> _Subquery:
    if len(subquery.operands) > 1:
        refuse("Comparing several columns with a subquery, other than by a plain IN in WHERE,")
    return (
        subquery if free_columns(subquery.plan) else replace(subquery, plan=shared(subquery.plan))
    )


def _unknown(outer: Node, subquery: _Subquery) -> tuple[Node, Expr]:
    """Whether a null takes part in one of the comparisons, which two counts suffice to tell."""
    plan, (value,) = _peeled(fresh(subquery.plan)[0])
    grouping = Grouping()
    rows, known = (grouping.add_call(aggregate("count", arg)) for arg in (None, value))
    joined, counts = Decorrelator(outer).join_aggregate(grouping.over(plan))
    null_operand = call("and", call("is_null", subquery.operands[0]), call("gt", rows, literal(0)))
    return joined, substitute(call("or", call("gt", rows, known), null_operand), counts)


def _top_row(plan: Node) -> Sort | None:
    """If the plan is a LIMIT 1, the order in which it takes its row."""
    match plan:
        case Limit(Sort() as order, 1, 0):
            return order
        case Limit(child, 1, 0) if not any(isinstance(node, Sort) for node in walk(child)):
            return Sort(child, ())
    return None


def _scalar(outer: Node, plan: Node) -> tuple[Node, Expr]:
    decorrelator = Decorrelator(outer)
    below, (value,) = _peeled(plan)
    if decorrelator.is_correlated(plan) and (top := _top_row(below)):
        grouping = Grouping()
        first = grouping.add_call(aggregate("any", value))
        return decorrelator.join_aggregate(grouping.over(top.child), top.keys)[0], first
    if not isinstance(below, Aggregate) or below.keys:
        grouping = Grouping()
        first, rows = map(grouping.add_call, (aggregate("any", value), aggregate("count")))
        below, value = grouping.over(below), Call("only_row", (first, rows), plan.columns[0].type)
    elif not decorrelator.is_correlated(plan):
        return Join(outer, plan, "inner"), plan.columns[0]
    joined, counts = decorrelator.join_aggregate(below)
    return joined, substitute(value, counts)
