"""The ON of an ASOF JOIN: equalities, one inequality, and any other terms."""

from dxjoin.errors import QueryError
from dxjoin.expr import show
from dxjoin.expr.inequalities import MIRRORED
from dxjoin.expr.tree import Call, Expr, columns_of, conjunction, conjuncts
from dxjoin.plan.asof import asof_join
from dxjoin.plan.building import reads_only
from dxjoin.plan.logical import Node


def asof_joined(left: Node, right: Node, how: str, condition: Expr) -> Node:
    equal, ordered, rest = [], [], []
    for term in conjuncts(condition):
        match _across(term, left, right):
            case ("eq" | "not_distinct" as function, a, b):
                equal.append((a, b, function == "not_distinct"))
            case ("lt" | "le" | "gt" | "ge" as function, a, b):
                ordered.append((function, a, b))
            case _:
                rest.append(term)
    if len(ordered) != 1:
        raise QueryError(
            "An ASOF JOIN needs exactly one inequality between its tables, "
            f"and {show(condition)} has {len(ordered)}."
        )
    function, a, b = ordered[0]
    direction, strict = "backward" if function[0] == "g" else "forward", function[1] == "t"
    return asof_join(left, right, how, equal, (a, b), direction, strict, None, conjunction(rest))


def _across(term: Expr, left: Node, right: Node) -> tuple[str, Expr, Expr] | None:
    """A comparison of one table with the other, turned so that the left one comes first."""
    if isinstance(term, Call) and len(term.args) == 2 and all(map(columns_of, term.args)):
        turned = MIRRORED.get(term.function, term.function), *term.args[::-1]
        for function, a, b in ((term.function, *term.args), turned):
            if reads_only(a, set(left.columns)) and reads_only(b, set(right.columns)):
                return function, a, b
    return None
