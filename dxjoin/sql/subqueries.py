"""Subqueries in expressions, as semi, anti, mark and grouped joins.

While a clause is bound, a subquery is a placeholder call. It is joined in later, once it is known
whether it applies to rows or to groups, and whether it decides a filter by itself.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from dxjoin.errors import QueryError
from dxjoin.expr import literal
from dxjoin.expr.functions.base import BOOLEAN
from dxjoin.expr.parse import Syntax
from dxjoin.expr.tree import (
    Call,
    Column,
    Expr,
    Literal,
    calls_in,
    columns_of,
    conjunction,
    conjuncts,
)
from dxjoin.plan.building import select, where
from dxjoin.plan.derive import extended, same_values
from dxjoin.plan.logical import Filter, Join, Node, Project
from dxjoin.plan.traverse import fresh
from dxjoin.sql.decorrelate import distinct_values, free_columns
from dxjoin.sql.grouping import ungrouped
from dxjoin.sql.relation import Relation
from dxjoin.sql.subquery_joins import Subquery, filtered_by, joined_with

QueryBinder = Callable[[Syntax, tuple[Relation, ...]], Relation]
"""Binds a query, given the relations of the queries around it."""

_PLACEHOLDER = "subquery"


class Subqueries:
    """Those of one SELECT. `hidden` are the columns that its GROUP BY has put out of reach."""

    def __init__(self, bind_query: QueryBinder) -> None:
        self._bind_query = bind_query
        self._found: list[Subquery] = []
        self.hidden: Collection[Column] = ()

    def bind(
        self, kind: str, query: Syntax, operands: tuple[Expr, ...], scopes: tuple[Relation, ...]
    ) -> Expr:
        plan = self._bind_query(query, scopes).plan
        width, wanted = len(plan.columns), max(len(operands), 1)
        if kind != "exists" and width != wanted:
            raise QueryError(f"A subquery gives {width} columns where {wanted} must be selected.")
        self._found.append(Subquery(kind, plan))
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
                plan = filtered_by(plan, replace(subquery, operands=tuple(operands)), wanted)
            else:
                plan, (term,) = self.resolve(plan, [term])
                plan = Filter(plan, term)
        return plan

    def join(self, left: Node, right: Node, how: str, condition: Expr) -> Node:
        """A join of any kind, with subqueries in its condition."""
        sides, terms, pairwise = [left, right], [], []
        for term in conjuncts(condition):
            read = self._columns_read(term)
            used = [side for side in (0, 1) if not read.isdisjoint(sides[side].columns)]
            if len(used) < 2:
                side = used[0] if used else 1
                sides[side], (term,) = self.resolve(sides[side], [term])
            terms.append(term)
            pairwise += [term] if len(used) == 2 and _has_placeholder(term) else []
        if not pairwise:
            return Join(sides[0], sides[1], how, conjunction(terms))
        # Find the pairs of values that match, by an inner join, and give them to the right rows.
        read = set().union(*map(self._columns_read, terms))
        (mine, left_of), (theirs, right_of) = (
            distinct_values(side, [c for c in side.columns if c in read]) for side in sides
        )
        originals = [*left_of, *right_of]
        values = Project(Join(mine, theirs, "inner"), tuple((left_of | right_of).items()))
        pairs, new = fresh(select(self.filter(values, conjunction(terms) or condition), originals))
        found = Column.new("found", BOOLEAN)
        same_left, same_right = (
            same_values(own, map(new.__getitem__, own)) for own in (left_of, right_of)
        )
        marked = extended(pairs, [(found, literal(True))])
        partners = Join(sides[1], marked, "left", conjunction(same_right))
        return Join(sides[0], partners, how, conjunction([*same_left, found]))

    def _columns_read(self, value: Expr) -> set[Column]:
        """Those of the value, and those that its subqueries refer to."""
        numbers = (one.args[0] for one in calls_in(value) if one.function == _PLACEHOLDER)
        plans = (
            self._found[number.value].plan for number in numbers if isinstance(number, Literal)
        )
        return set(columns_of(value)).union(*map(free_columns, plans))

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
                    plan, result = joined_with(plan, subquery)
                done[value] = result
            return done[value]

        restated = [visit(value) for value in values]
        return plan, restated

    def _take(self, value: Call, but: str = "") -> Subquery | None:
        """A copy of the subquery that the call stands for, if it is a placeholder."""
        match value:
            case Call("subquery", (Literal(index), *operands)) if self._found[index].kind != but:
                subquery = self._found[index]
                for column in free_columns(subquery.plan).intersection(self.hidden):
                    raise ungrouped(column)
                return Subquery(subquery.kind, fresh(subquery.plan)[0], tuple(operands))
        return None


def _has_placeholder(value: Expr) -> bool:
    return any(one.function == _PLACEHOLDER for one in calls_in(value))
