"""Small plan builders and expression tests that several rules use."""

from collections.abc import Iterable, Sequence, Set

from dxjoin.expr import can_fail
from dxjoin.expr.tree import Call, Column, Expr, calls_in, columns_of, conjunction
from dxjoin.plan.logical import Filter, Node, Project

MAX_CALLS = 32
"""Inlining stops at this size, or a run of `with_columns` could build an enormous expression."""


def select(node: Node, columns: Sequence[Column]) -> Node:
    """Exactly these of the node's columns, in this order."""
    if tuple(columns) == node.columns:
        return node
    return Project(node, tuple((column, column) for column in columns))


def is_selection(node: Node) -> bool:
    """Whether it only chooses among its child's columns."""
    return isinstance(node, Project) and all(column == value for column, value in node.exprs)


def where(node: Node, parts: Iterable[Expr]) -> Node:
    predicate = conjunction(parts)
    return node if predicate is None else Filter(node, predicate)


def split_fallible(parts: Iterable[Expr]) -> tuple[list[Expr], list[Expr]]:
    """The parts that cannot fail, and those that can."""
    safe: list[Expr] = []
    fallible: list[Expr] = []
    for part in parts:
        (fallible if can_fail(part) else safe).append(part)
    return safe, fallible


def reads_only(expr: Expr, columns: Set[Column]) -> bool:
    return all(column in columns for column in columns_of(expr))


def is_equality(expr: Expr) -> bool:
    """Whether this could be a join key: both operands read columns."""
    return (
        isinstance(expr, Call)
        and expr.function in ("eq", "not_distinct")
        and all(columns_of(operand) for operand in expr.args)
    )


def count_calls(expr: Expr) -> int:
    return len(calls_in(expr))
