"""Merge stacked projections where no work is repeated, and drop those that do nothing."""

from collections import Counter
from dataclasses import replace

from dxjoin.expr.tree import Call, Column, Expr, calls_in, substitute
from dxjoin.plan.building import MAX_CALLS, count_calls, select
from dxjoin.plan.logical import JoinGraph, Node, Project
from dxjoin.plan.traverse import transform


def merge_projects(node: Node) -> Node:
    return transform(node, _merge)


def _merge(node: Node) -> Node:
    if not isinstance(node, Project):
        return node
    while isinstance(node.child, Project) and (merged := _inline(node, node.child)):
        node = merged
    if any(column != expr for column, expr in node.exprs):
        return node
    if isinstance(node.child, JoinGraph):
        return replace(node.child, columns=node.columns)
    return select(node.child, node.columns)


def _inline(outer: Project, inner: Project) -> Project | None:
    uses = Counter(column for _, expr in outer.exprs for column in _occurrences(expr))
    definitions = {column: expr for column, expr in inner.exprs if column is not expr}
    if any(uses[column] > 1 and isinstance(expr, Call) for column, expr in definitions.items()):
        return None
    exprs = []
    for column, expr in outer.exprs:
        inlined = substitute(expr, definitions)
        if isinstance(expr, Call) and count_calls(inlined) > max(MAX_CALLS, count_calls(expr)):
            return None
        exprs.append((column, inlined))
    return Project(inner.child, tuple(exprs))


def _occurrences(expr: Expr) -> list[Column]:
    operands = [expr, *(arg for call in calls_in(expr) for arg in call.args)]
    return [operand for operand in operands if isinstance(operand, Column)]
