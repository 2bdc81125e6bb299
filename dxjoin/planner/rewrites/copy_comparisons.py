"""Given `a.k = b.k` and `a.k < 10`, filter `b` by `b.k < 10` too, so its scan can skip data."""

from collections.abc import Iterable, Iterator
from itertools import permutations, repeat
from typing import cast

from dxjoin.expr import call
from dxjoin.expr.tree import Call, Column, Expr, Literal, conjuncts, substitute
from dxjoin.plan.logical import AsOfJoin, Filter, Join, JoinGraph, Node, Project, Scan
from dxjoin.plan.traverse import children, transform_down, walk, with_children
from dxjoin.planner.rewrites.push_filters import filtered

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "in")


def copy_comparisons(node: Node) -> Node:
    if not any(_comparisons(each) for each in walk(node)):
        return node
    return transform_down(node, _copy, None)


def _copy(node: Node, _: None) -> tuple[Node, Iterable[None]]:
    pairs = list(_directions(node))
    if not pairs:
        return node, repeat(None)
    inputs = children(node)
    owners = {column: child for child in inputs for column in child.columns}
    known = {source: _known(owners[source], source) for source in {pair[0] for pair in pairs}}
    copies: dict[Node, list[Expr]] = {child: [] for child in inputs}
    for source, target in pairs:
        for part in known[source]:
            args = (target if arg == source else arg for arg in part.args)
            copies[owners[target]].append(call(part.function, *args))
    return with_children(node, [filtered(child, copies[child]) for child in inputs]), repeat(None)


def _directions(node: Node) -> Iterator[tuple[Column, Column]]:
    """Pairs of equal keys, where the second one's rows count only if they match."""
    match node:
        case JoinGraph():
            for equal in node.classes:
                yield from permutations(equal.columns, 2)
        case Join():
            for key in node.keys:
                if node.how not in ("right", "full"):
                    yield key.left, key.right
                if node.how in ("inner", "semi", "right"):
                    yield key.right, key.left


def _known(node: Node, column: Column) -> list[Call]:
    """Comparisons with constants that are true of this column in every row."""
    found, current = [], column
    while True:
        about = (part for part in _comparisons(node) if current in part.args)
        found += [cast(Call, substitute(part, {current: column})) for part in about]
        inputs = children(node)
        match node:
            case Project() if isinstance(earlier := dict(node.exprs)[current], Column):
                current = earlier
            case Join() | AsOfJoin() if node.how in ("left", "right", "full"):
                inputs = {"left": inputs[:1], "right": inputs[1:], "full": ()}[node.how]
        below = next((child for child in inputs if current in child.columns), None)
        if below is None:
            return found
        node = below


def _comparisons(node: Node) -> list[Call]:
    return [
        part
        for part in conjuncts(node.predicate if isinstance(node, Scan | Filter) else None)
        if isinstance(part, Call)
        and part.function in _COMPARISONS
        and [type(arg) for arg in part.args if not isinstance(arg, Literal)] == [Column]
    ]
