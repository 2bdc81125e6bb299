"""Drop each sort whose order reaches nothing that depends on it, such as the result or a limit."""

from collections.abc import Iterable
from itertools import repeat

from dxjoin.plan.logical import AsOfJoin, Limit, Node, Sort, Window, keeps_order
from dxjoin.plan.traverse import transform_down


def drop_sorts(node: Node) -> Node:
    return transform_down(node, _drop, True)


def _drop(node: Node, seen: bool) -> tuple[Node, Iterable[bool]]:
    while isinstance(node, Sort) and not seen:
        node = node.child
    if isinstance(node, AsOfJoin):
        return node, (False, True)  # The right side's order decides ties.
    return node, repeat(keeps_order(node) and (seen or isinstance(node, Limit | Window)))
