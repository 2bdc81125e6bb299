"""`(k AND a) OR (k AND b)` becomes `k AND (a OR b)`, so that `k` can be a key or a scan filter."""

from collections.abc import Iterable, Set
from dataclasses import replace

import pyarrow as pa

from dxjoin.expr.tree import Call, Column, Expr, conjunction, conjuncts
from dxjoin.plan.building import reads_only, where
from dxjoin.plan.logical import Filter, Join, Node
from dxjoin.plan.traverse import transform


def factor_ors(node: Node) -> Node:
    return transform(node, _factor_node)


def implied_filter(predicate: Expr, columns: Set[Column]) -> Expr | None:
    """What an OR over several tables demands of the one with these columns, if anything."""
    branches = _branches(predicate)
    if len(branches) < 2:
        return None
    return _any_of([part for part in parts if reads_only(part, columns)] for parts in branches)


def _factor_node(node: Node) -> Node:
    match node:
        case Filter():
            return where(node.child, factored(node.predicate))
        case Join(condition=Call() as condition):
            return replace(node, condition=conjunction(factored(condition)))
    return node


def factored(predicate: Expr) -> list[Expr]:
    factors = []
    for conjunct in conjuncts(predicate):
        first, *others = branches = _branches(conjunct)
        common = [part for part in first if all(part in branch for branch in others)]
        factors += common
        if rest := _any_of([part for part in parts if part not in common] for parts in branches):
            factors.append(rest)
    return factors


def _branches(predicate: Expr) -> list[list[Expr]]:
    """The conjuncts of each branch of an OR."""
    if isinstance(predicate, Call) and predicate.function == "or":
        return [branch for arg in predicate.args for branch in _branches(arg)]
    return [conjuncts(predicate)]


def _any_of(branches: Iterable[list[Expr]]) -> Expr | None:
    """The OR of the branches; None if one is empty, as that makes it always true."""
    distinct: dict[Expr, None] = {}
    for parts in branches:
        if (branch := conjunction(parts)) is None:
            return None
        distinct[branch] = None
    args = tuple(distinct)
    return args[0] if len(args) == 1 else Call("or", args, pa.bool_())
