"""From a logical join of any kind to the problem that the region planner solves."""

from dataclasses import replace

from dxjoin.expr.inequalities import compares_columns
from dxjoin.expr.tree import Column, columns_of, conjuncts
from dxjoin.plan import logical, physical
from dxjoin.plan.logical import AsOfJoin, Join, JoinGraph, KeyClass
from dxjoin.plan.physical import Problem
from dxjoin.plan.traverse import children, walk


def problem_of(node: Join | AsOfJoin | JoinGraph, inputs: tuple[physical.Node, ...]) -> Problem:
    if isinstance(node, JoinGraph):
        names = tuple((name,) for name in node.names)
        return Problem(inputs, names, node.classes, node.predicates, node.columns)
    problem = Problem(
        inputs,
        tuple(_tables(child) for child in children(node)),
        tuple(KeyClass((key.left, key.right), key.nulls_equal) for key in node.keys),
        tuple(conjuncts(node.condition)),
        node.columns,
        node.how,
        method=node.method,
    )
    if isinstance(node, AsOfJoin):
        return replace(problem, nearest=node.nearest)
    return replace(problem, mark=node.mark, totals=node.totals)


def bounded_columns(node: Join | AsOfJoin | JoinGraph) -> tuple[Column, ...]:
    """The columns in a join's inequalities. Its estimate and its filters need samples of them."""
    if isinstance(node, AsOfJoin):
        return node.nearest.left, node.nearest.right
    predicates = node.predicates if isinstance(node, JoinGraph) else conjuncts(node.condition)
    return columns_of(*filter(compares_columns, predicates))


def _tables(node: logical.Node) -> tuple[str, ...]:
    return tuple(scan.name for scan in walk(node) if isinstance(scan, logical.Scan))
