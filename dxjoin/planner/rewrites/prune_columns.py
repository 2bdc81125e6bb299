"""Read, compute and carry only the columns that something above needs."""

from collections.abc import Sequence
from dataclasses import replace

from dxjoin.expr.tree import Column, columns_of
from dxjoin.plan.building import select
from dxjoin.plan.logical import (
    Aggregate,
    Checked,
    Join,
    JoinGraph,
    MapBatches,
    Node,
    Project,
    Scan,
    Union,
    Window,
)
from dxjoin.plan.traverse import Recursion, children, expressions, settled, unwind, with_children


def prune_columns(node: Node) -> Node:
    return unwind(_prune(node, node.columns))


def _prune(node: Node, columns: Sequence[Column]) -> Recursion[Node]:
    """The node with exactly these columns."""
    wanted = set(columns)
    while _adds_nothing(node, wanted):
        node = children(node)[0]
    narrowed = _narrow(node, wanted)
    inputs = []
    for child, needed in zip(children(node), _needs(node, narrowed, wanted), strict=True):
        inputs.append((yield _prune(child, needed)))
    return settled(select(with_children(narrowed, inputs), columns))


def _adds_nothing(node: Node, wanted: set[Column]) -> bool:
    if isinstance(node, Window):
        return not any(column in wanted for column, _ in node.calls)
    return isinstance(node, Join) and node.how == "mark" and node.mark not in wanted


def _narrow(node: Node, wanted: set[Column]) -> Node:
    """The node without its own unwanted outputs."""
    match node:
        case Scan():
            read = wanted.union(columns_of(node.predicate))
            return replace(node, fields=tuple(pair for pair in node.fields if pair[0] in read))
        case Project():
            return replace(node, exprs=tuple(pair for pair in node.exprs if pair[0] in wanted))
        case Aggregate():
            kept = tuple(pair for pair in node.aggregates if pair[0] in wanted)
            return replace(node, aggregates=kept if kept or node.keys else node.aggregates[:1])
        case Window():
            return replace(node, calls=tuple(pair for pair in node.calls if pair[0] in wanted))
        case JoinGraph() | Union():
            return replace(node, columns=tuple(c for c in node.columns if c in wanted))
    return node


def _needs(node: Node, narrowed: Node, wanted: set[Column]) -> list[Sequence[Column]]:
    """The columns that each child must give."""
    match node:
        case Union():
            kept = [i for i, column in enumerate(node.columns) if column in wanted]
            return [[child.columns[i] for i in kept] for child in node.inputs]
        case Checked():
            return [[c for c in node.columns if c in wanted], node.offenders.columns]
    needed = set(columns_of(*expressions(narrowed)))
    if not isinstance(node, Project | Aggregate | MapBatches):
        needed |= wanted
    return [[column for column in child.columns if column in needed] for child in children(node)]
