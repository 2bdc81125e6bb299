"""A window of whole partitions, if they are few, is a join with their totals: no row moves."""

import uuid

from dxjoin.expr.tree import AggregateCall, Column
from dxjoin.plan.logical import Aggregate, JoinGraph, KeyClass, Node, Shared, Window
from dxjoin.plan.window_calls import FOLDS
from dxjoin.plan.windowing import WHOLE


def is_of_totals(node: Node) -> bool:
    return (
        isinstance(node, Window)
        and bool(node.keys)
        and all(call.function in FOLDS and call.frame == WHOLE for _, call in node.calls)
    )


def join_totals(node: Window) -> Node:
    """A plan with the same columns and rows. The child is held, and read twice."""
    rows = Shared(node.child, uuid.uuid4().hex, node.child.columns)
    copy: dict[object, Column] = {c: Column.new(c.name, c.type) for c in rows.columns}
    calls = tuple(
        (column, AggregateCall(call.function, copy[call.args[0]] if call.args else None, call.type))
        for column, call in node.calls
    )
    again = Shared(rows.plan, rows.token, tuple(copy.values()))
    totals = Aggregate(again, tuple(copy[key] for key in node.keys), calls)
    classes = tuple(KeyClass((key, copy[key]), nulls_equal=True) for key in node.keys)
    return JoinGraph((rows, totals), ("rows", "totals"), classes, (), node.columns)
