"""Drop each sort whose order reaches neither the result nor a limit."""

from collections.abc import Iterable
from itertools import repeat

from dxjoin.plan.logical import Filter, Limit, Node, Project, Sort
from dxjoin.plan.traverse import transform_down


def drop_sorts(node: Node) -> Node:
    return transform_down(node, _drop, True)


def _drop(node: Node, seen: bool) -> tuple[Node, Iterable[bool]]:
    while isinstance(node, Sort) and not seen:
        node = node.child
    return node, repeat(isinstance(node, Limit) or (seen and isinstance(node, Filter | Project)))
