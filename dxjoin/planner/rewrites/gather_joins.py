"""Gather inner joins into join graphs, which the planner may run in any order.

An operator between two inner joins is lifted above the graph where that is safe. For a left, semi,
anti or mark join, `(A left B) inner C` equals `(A inner C) left B` when C's condition does not read
B.
"""

from collections.abc import Mapping
from dataclasses import replace

from dxjoin.expr import can_fail
from dxjoin.expr.tree import Column, columns_of, conjunction, conjuncts, substitute
from dxjoin.plan.building import split_fallible, where
from dxjoin.plan.logical import Aggregate, Filter, Join, Key, Limit, Node, Project, Scan, Sort
from dxjoin.plan.traverse import Recursion, children, settled, unwind, walk, with_children
from dxjoin.planner.rewrites.graph_draft import GraphDraft

_SMALL = 8
"""A table is small beside one with this many times its rows."""


def gather_joins(node: Node) -> Node:
    return unwind(_gather(node)).close(node.columns)


def _gather(node: Node) -> Recursion[GraphDraft]:
    regions: list[GraphDraft] = []
    for child in children(node):
        regions.append((yield _gather(child)))

    if isinstance(node, Join) and node.how == "inner" and node.method is None:
        return _inner(node, *regions)
    if regions and len(regions[0].inputs) > 1 and _absorb(node, *regions):
        return regions[0]
    closed = [r.close(child.columns) for r, child in zip(regions, children(node), strict=True)]
    return GraphDraft([settled(with_children(node, closed))])


def _inner(join: Join, left: GraphDraft, right: GraphDraft) -> GraphDraft:
    safe, fallible = split_fallible(conjuncts(join.condition))
    matching = replace(join, condition=conjunction(safe))
    region = GraphDraft([])
    exposed: dict[Column, Column] = {}
    for side, child in ((left, join.left), (right, join.right)):
        found = side.expose(_matched_columns(matching, child))
        region += GraphDraft([side.close(child.columns)]) if found is None else side
        exposed |= found or {}
    matching = _renamed(matching, exposed)
    region.keys += matching.keys
    region.predicates += conjuncts(matching.condition)
    if not fallible:
        return region
    # In another order the condition would see other rows, and lifting it could multiply the work.
    return GraphDraft([where(region.close(join.columns), fallible)])


def _absorb(node: Node, region: GraphDraft, *others: GraphDraft) -> bool:
    """Make the node part of its first child's region, if it can be."""
    match node:
        case Project():
            computed = tuple((column, expr) for column, expr in node.exprs if column != expr)
            if computed:
                region.lifted.append(replace(node, exprs=computed))
        case Filter() if len(region.sources(columns_of(node.predicate))) <= 1:
            region.lifted.append(node)
        case Join(how="left" | "semi" | "anti" | "mark"):
            join = replace(node, right=others[0].close(node.right.columns))
            if not _sink_onto_input(join, region):
                region.lifted.append(join)
        case _:
            return False
    return True


def _sink_onto_input(join: Join, region: GraphDraft) -> bool:
    """Run a semi join first when it tests one input, and either of them has few rows."""
    if join.how == "left" or (join.condition is not None and can_fail(join.condition)):
        return False
    columns = _matched_columns(join, join.left)
    home, *others = region.sources(columns) or {None}
    if home is None or others:
        return False
    largest = max(map(_stored_rows, region.inputs))
    few = _SMALL * max(_stored_rows(region.inputs[home]), _stored_rows(join.right)) < largest
    if not (few or _is_short_list(join.right)) or (exposed := region.expose(columns)) is None:
        return False
    region.inputs[home] = replace(_renamed(join, exposed), left=region.inputs[home])
    return True


def _stored_rows(node: Node) -> int:
    return max((own.source.rows() for own in walk(node) if isinstance(own, Scan)), default=0)


def _is_short_list(node: Node) -> bool:
    """Whether this is a limit, or an aggregate with a HAVING filter."""
    having = False
    while isinstance(node, Project | Filter | Sort):
        having |= isinstance(node, Filter)
        node = node.child
    return isinstance(node, Limit) or (having and isinstance(node, Aggregate))


def _matched_columns(join: Join, side: Node) -> list[Column]:
    """The side's columns that the join's keys and condition read."""
    ends = [column for key in join.keys for column in (key.left, key.right)]
    own = set(side.columns)
    return [column for column in columns_of(*ends, join.condition) if column in own]


def _renamed(join: Join, names: Mapping[Column, Column]) -> Join:
    keys = tuple(
        Key(names.get(key.left, key.left), names.get(key.right, key.right), key.nulls_equal)
        for key in join.keys
    )
    return replace(join, keys=keys, condition=join.condition and substitute(join.condition, names))
