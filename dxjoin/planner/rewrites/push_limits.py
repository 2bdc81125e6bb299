"""Move limits below projections, so that a limit over a sort is seen as a top-k."""

from dataclasses import replace

from dxjoin.plan.logical import Limit, Node, Project
from dxjoin.plan.traverse import transform


def push_limits(node: Node) -> Node:
    return transform(node, _push)


def _push(node: Node) -> Node:
    if not isinstance(node, Limit):
        return node
    projects = []
    child = node.child
    while isinstance(child, Project):
        projects.append(child)
        child = child.child
    node = _combine(node, child) if isinstance(child, Limit) else replace(node, child=child)
    for project in reversed(projects):
        node = replace(project, child=node)
    return node


def _combine(outer: Limit, inner: Limit) -> Limit:
    remaining = None if inner.count is None else max(inner.count - outer.offset, 0)
    count = min((n for n in (outer.count, remaining) if n is not None), default=None)
    return Limit(inner.child, count, inner.offset + outer.offset)
