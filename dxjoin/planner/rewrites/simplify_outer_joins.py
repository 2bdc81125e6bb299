"""An outer join need not pad rows with nulls when a filter or a join above will drop them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import repeat

from dxjoin.expr import can_be_true_on_nulls
from dxjoin.expr.tree import Column, Expr, columns_of, conjuncts, substitute
from dxjoin.plan.logical import Aggregate, Checked, Filter, Join, Node, Project, Sort, Union
from dxjoin.plan.traverse import transform_down, walk

_KEEPS = {
    "inner": (False, False),
    "left": (True, False),
    "right": (False, True),
    "full": (True, True),
}
"""Whether each kind keeps the unmatched rows of its left and of its right side."""
_KINDS = {keeps: how for how, keeps in _KEEPS.items()}


def simplify_outer_joins(node: Node) -> Node:
    if not any(isinstance(n, Join) and n.how in ("left", "right", "full") for n in walk(node)):
        return node
    return transform_down(node, _simplify, list[Expr]())


def _simplify(node: Node, demands: list[Expr]) -> tuple[Node, Iterable[list[Expr]]]:
    """A row of this node affects the result only if all of `demands` are true of it."""
    match node:
        case Filter():
            return node, [demands + conjuncts(node.predicate)]
        case Project():
            renames = {new: old for new, old in node.exprs if isinstance(old, Column)}
            return node, [_renamed(demands, renames)]
        case Sort() | Checked():
            return node, [demands, []]
        case Aggregate():
            return node, [_about(demands, node.keys)]
        case Union():
            pairings = (zip(node.columns, child.columns, strict=True) for child in node.inputs)
            return node, [_renamed(demands, dict(pairs)) for pairs in pairings]
        case Join():
            return _simplify_join(node, demands)
    return node, repeat([])


def _simplify_join(join: Join, demands: list[Expr]) -> tuple[Node, list[list[Expr]]]:
    how = join.how
    if how in _KEEPS:
        keeps_left, keeps_right = _KEEPS[how]
        how = _KINDS[
            keeps_left and not _rejects_nulls(demands, join.right),
            keeps_right and not _rejects_nulls(demands, join.left),
        ]
    on = conjuncts(join.condition)
    left, right = {
        "inner": (demands + on, demands + on),
        "semi": (demands + on, on),
        "right": (on, demands),
        "full": ([], []),
    }.get(how, (demands, on))
    inherited = [_about(left, join.left.columns), _about(right, join.right.columns)]
    return replace(join, how=how), inherited


def _rejects_nulls(demands: list[Expr], side: Node) -> bool:
    columns = set(side.columns)
    return any(not can_be_true_on_nulls(demand, columns) for demand in _about(demands, columns))


def _about(demands: list[Expr], columns: Iterable[Column]) -> list[Expr]:
    wanted = set(columns) if demands else set()
    return [demand for demand in demands if not wanted.isdisjoint(columns_of(demand))]


def _renamed(demands: list[Expr], renames: Mapping[Column, Column]) -> list[Expr]:
    return [substitute(demand, renames) for demand in _about(demands, renames)]
